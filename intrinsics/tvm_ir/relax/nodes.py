"""Relax's node classes and operators, under the names that the rest of this package uses."""

from tvm import topi
from tvm.ir import Attrs, GenericConst, Tuple, TupleGetItem, TupleType
from tvm.relax import (
    BindingBlock,
    BlockBuilder,
    DataflowVar,
    Function,
    If,
    MatchCast,
    SeqExpr,
    ShapeExpr,
    TensorType,
    VirtualMachine,
    call_tir,
    op,
)
from tvm.relax.dpl import is_op, wildcard
from tvm.relax.transform import FusionPattern
from tvm.relax.utils import copy_with_new_vars

from ..nodes import Call, Expr, Var

SCHEDULED = "tirx.is_scheduled"
UNFUSED = {"op_pattern": 8}  # attributes that keep a function out of fusion
OPAQUE = {**UNFUSED, SCHEDULED: True}
