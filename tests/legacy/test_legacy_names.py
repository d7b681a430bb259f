"""Old modules and names: each works, or imports and then says what replaces it."""

import subprocess
import sys

import numpy as np
import pytest
import tvm
from legacy_kit import run
from tvm import te

from intrinsics import legacy
from intrinsics.legacy.patch import gone
from intrinsics.legacy.patch.names import uninstall
from intrinsics.target.cpu import parse_options

pytestmark = pytest.mark.usefixtures("installed")


@pytest.mark.thorough
def test_uninstall_leaves_tvm_as_it_was():
    script = """
import sys, tvm, tvm.contrib, tvm.topi, tvm.testing, tvm.script.tirx, tvm.script.ir_builder
import tvm.runtime.vm, tvm.support.clang, tvm.script.parser.core.dispatch
from intrinsics import legacy
from intrinsics.legacy.patch.names import uninstall
modules = [module for name, module in sys.modules.items() if name.partition(".")[0] == "tvm"]
classes = [v for m in modules for v in vars(m).values() if isinstance(v, type)]
def state():
    return [{k: id(v) for k, v in vars(o).items() if k[:2] != "__" or k in ("__init__",
        "__getattr__", "__path__")} for o in (*modules, *classes)], list(sys.meta_path)
before, names = state(), set(sys.modules)
legacy.install()
from tvm import relay, tir
from tvm.contrib import utils
from tvm.ir import TypeVar
from tvm.tir.schedule import Schedule
assert state() != before
uninstall()
assert state() == before
assert not [name for name in set(sys.modules) - names if name.startswith("tvm.")]
"""
    subprocess.run([sys.executable, "-c", script], check=True)


@pytest.mark.parametrize("module", gone.MODULES)
def test_a_module_that_is_gone_imports_and_fails_when_used(module):
    scope = {}
    exec(f"import {module}; from {module} import thing", scope)
    with pytest.raises(NotImplementedError) as caught:
        scope["thing"]()
    assert gone.MODULES[module][1] in str(caught.value)


@pytest.mark.parametrize(
    ("module", "name", "instead"),
    [
        ("tvm.ir", "TensorType", "Relax"),
        ("tvm.ir.type", "TypeVar", "Relax"),
        ("tvm.meta_schedule", "is_meta_schedule_enabled", "Relax"),
        ("tvm.te", "gradient", "Gradient"),
        ("tvm.tir", "ProducerLoad", "tvm.tirx"),
        ("tvm.tir.transform", "StorageFlatten", "tvm.s_tir.transform"),
        ("tvm.topi.nn", "conv2d_legalize", "Relax"),
    ],
)
def test_a_name_that_is_gone_imports_and_fails_when_used(module, name, instead):
    scope = {}
    exec(f"import {module} as module", scope)
    assert not hasattr(scope["module"], name)
    exec(f"from {module} import {name} as thing", scope)
    for use in ("thing()", "isinstance(1, thing)", "class Mine(thing): pass", "thing.part"):
        with pytest.raises(NotImplementedError, match=instead):
            exec(use, scope)


def test_a_name_that_tvm_never_had_is_an_ordinary_error():
    with pytest.raises(ImportError):
        from tvm.te import computte  # noqa: F401


def test_moved_modules_are_todays():
    from tvm.contrib import tar
    from tvm.ir.container import Array
    from tvm.tir.schedule import BlockRV, Schedule

    assert tar is sys.modules["tvm.support.tar"] and tar.__spec__.name == "tvm.support.tar"
    assert Schedule is tvm.s_tir.Schedule and BlockRV is tvm.s_tir.schedule.SBlockRV
    assert isinstance(te.placeholder((1,)).op.input_tensors, Array)


@pytest.mark.parametrize(("cpu", "lanes"), [("nehalem", 4), ("haswell", 8), ("cascadelake", 16)])
def test_the_vector_width_of_the_target_in_scope(cpu, lanes):
    from tvm.target.x86 import get_simd_32bit_lanes

    with tvm.target.Target(f"llvm -mtriple=x86_64-linux-gnu -mcpu={cpu}"):
        assert get_simd_32bit_lanes() == lanes


def test_an_operator_of_the_scripts_own():
    from tvm.ir import register_intrin_lowering, register_op_attr

    register_op_attr("tir.test_thrice", "TCallEffectKind", tvm.tir.CallEffectKind.Pure)
    register_intrin_lowering("tir.test_thrice", target="llvm", f=lambda op: op.args[0] * 3)
    a = te.placeholder((4,))
    b = te.compute((4,), lambda i: tvm.tir.call_intrin("float32", "tir.test_thrice", a[i]))
    x, y = run(tvm.build(te.create_schedule(b.op), [a, b]), [a, b])
    np.testing.assert_array_equal(y, 3 * x)


def test_old_tvmscript():
    from tvm.script import tir as T

    size = 8

    @T.prim_func
    def twice(a: T.handle, b: T.handle) -> None:
        T.func_attr({"global_symbol": "main", "tir.noalias": True})
        A, B = T.match_buffer(a, (size,)), T.match_buffer(b, (size,))
        half = T.alloc_buffer((size,))
        for i in range(size):
            with T.block("half"):
                v = T.axis.remap("S", [i])
                half[v] = A[v] * T.float32(0.5)
        for i in range(size):
            with T.block("B"):
                v = T.axis.remap("S", [i])
                B[v] = T.round(half[v])

    sch = tvm.tir.Schedule(twice)
    sch.compute_inline(sch.get_block("half"))
    out = np.zeros(size, "float32")
    tvm.build(sch.mod, [], "llvm -opt-level 2")(np.arange(size, dtype="float32"), out)
    assert list(out) == [0, 1, 1, 2, 2, 3, 3, 4]


@pytest.mark.parametrize(
    ("text", "options"),
    [
        ("-num-cores 4 --opt-level=2", {"num-cores": 4, "opt-level": 2}),
        ("-fast-math -mcpu generic", {"fast-math": True, "mcpu": "generic"}),
        ("-fast-math=False -model=3", {"fast-math": False, "model": "3"}),
        (
            "-model='two words' -mattr=-avx,+sse2",
            {"model": "two words", "mattr": ["-avx", "+sse2"]},
        ),
    ],
)
def test_target_strings(text, options):
    assert parse_options(f"llvm {text}") == {"kind": "llvm", **options}
    assert tvm.target.Target(f"llvm {text}").attrs.keys() >= options.keys()


@pytest.mark.parametrize("text", ["-mcpu=a -mcpu=b", "-mcpu=a b", "-num-cores=x", "-model='a"])
def test_a_bad_target_string_is_named(text):
    with pytest.raises(ValueError, match="the target"):
        parse_options(f"llvm {text}")


def test_a_dtype_is_found_under_its_name():
    dtype = te.placeholder((1,), "int8").dtype
    assert dtype in {"int8"} and {"int8": 1}[dtype] == 1 and "u" + dtype == "uint8"


def test_old_members_of_targets_devices_and_arrays():
    target, host = tvm.target.Target.canon_target_and_host("c", "llvm -mcpu=generic")
    assert (target.kind.name, host.mcpu) == ("c", "generic")
    device = tvm.device(str(tvm.target.Target.canon_target("llvm")), 0)
    assert (device.device_type, device.device_id) == (1, 0)
    array = tvm.nd.array(np.arange(3))
    assert tvm.nd.from_dlpack(array.to_dlpack()).asnumpy().tolist() == [0, 1, 2]
    with pytest.raises(NotImplementedError):
        tvm.tir.Any()


def test_old_members_of_functions_and_modules(tmp_path):
    a = te.placeholder((3,), name="A")
    function = te.create_prim_func([a, te.compute((3,), lambda i: a[i], "B")])
    assert [function.buffer_map[p].name for p in function.params] == ["A", "B"]
    module = tvm.tirx.build(function, "llvm")
    module.save(str(tmp_path / "f.ll"))
    assert "define" in (tmp_path / "f.ll").read_text()
    assert (module.type_key, module.imported_modules) == ("llvm", [])


@pytest.mark.parametrize("path", gone.ATTRIBUTES)
def test_an_attribute_that_is_gone_names_its_replacement(path):
    for names, instead in gone.ATTRIBUTES[path].items():
        for name in names.split():
            with pytest.raises(NotImplementedError) as caught:
                eval(f"tvm.{path}.{name}")
            assert instead in str(caught.value)


@pytest.mark.parametrize(
    ("use", "instead"),
    [
        ("te.placeholder((1,)).axis", "op.axis"),
        ("tvm.target.Target('llvm').thread_warp_size", "attrs.get"),
        ("te.create_schedule([]).groups", "stages"),
        ("from tvm.script.parser.core.doc import Index; Index(0)", "subscript"),
    ],
)
def test_what_an_object_has_lost(use, instead):
    with pytest.raises(NotImplementedError, match=instead):
        exec(use)


def test_a_target_still_has_the_attributes_that_it_was_given():
    assert tvm.target.Target("cuda -arch=sm_80 -max_num_threads=64").max_num_threads == 64
    assert tvm.target.Target("llvm").arch == ""


def test_a_converted_number_is_a_number_and_a_constant():
    five, half = tvm.runtime.convert(5), tvm.runtime.convert(0.5)
    assert (five.value, five.dtype, half.value, half.dtype) == (5, "int32", 0.5, "float32")
    assert five + half == 5.5 and five.astype("int64").dtype == "int64"
    b = te.compute((five,), lambda i: half * i.astype("float32"))
    (y,) = run(tvm.build(te.create_schedule(b.op), [b]), [b])
    assert list(y) == [0, 0.5, 1, 1.5, 2]


def test_a_scope_of_the_scripts_own():
    from tvm.tir.ir_builder import WithScope, create

    ended = []
    with WithScope(3, lambda: ended.append(True)) as value:
        assert value == 3 and not ended
    assert ended and isinstance(create().new_scope(), WithScope)


def test_topi_as_a_package_of_its_own():
    import topi
    from topi.util import get_const_tuple

    assert topi is tvm.topi and get_const_tuple is tvm.topi.utils.get_const_tuple


def test_a_scripts_own_topi_comes_first(tmp_path, monkeypatch):
    (tmp_path / "topi.py").write_text("mine = True")
    monkeypatch.syspath_prepend(tmp_path)
    uninstall()
    legacy.install()
    import topi

    del sys.modules["topi"]
    assert topi.mine


@pytest.mark.thorough
def test_topis_references_without_scipy():
    script = """
import sys, numpy, pytest
sys.modules["scipy"] = None
from intrinsics import legacy
legacy.install()
from tvm.topi.testing import conv2d_nchw_python, softmax_python
assert softmax_python(numpy.zeros((1, 2))).tolist() == [[0.5, 0.5]]
with pytest.raises(NotImplementedError, match="pip install scipy"):
    conv2d_nchw_python(*numpy.ones((2, 1, 1, 3, 3), "float32"), 1, 0)
with pytest.raises(ImportError):
    import scipy
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def test_what_build_returns_is_a_module(tmp_path):
    a = te.placeholder((3,))
    b = te.compute((3,), lambda i: a[i] + 1)
    outer, inner = (tvm.build(te.create_schedule(b.op), [a, b], name=name) for name in "fg")
    assert isinstance(outer, tvm.runtime.Module)
    outer.import_module(inner)
    outer.export_library(path := str(tmp_path / "both.so"))
    loaded = tvm.runtime.load_module(path)
    for function in (loaded["f"], loaded["g"], inner):
        x, y = run(function, [a, b])
        np.testing.assert_array_equal(y, x + 1)
