"""The code in the docs, run from an empty folder."""

import os
import re
import shlex
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
BLOCK = re.compile(r"^```(\w+)(?: title=\"(.*?)\")?\n(.*?)^```$", re.M | re.S)


def apply_diff(path, diff):
    lines = diff.splitlines(keepends=True)
    old, new = ("".join(line[1:] for line in lines if line[0] != other) for other in "+-")
    assert path.read_text().count(old) == 1
    path.write_text(path.read_text().replace(old, new))


def run_session(session, folder):
    """Run each `$ command`, and find the lines under it in its output. `...` matches anything."""
    for entry in re.split(r"(?m)^\$ ", session)[1:]:
        command, *shown = entry.splitlines()
        program, *arguments = shlex.split(command)
        done = subprocess.run(
            [Path(sys.executable).with_name(program), *arguments],
            cwd=folder,
            env={key: value for key, value in os.environ.items() if "PYTEST" not in key},
            capture_output=True,
            text=True,
        )
        pattern = ".*?".join(re.escape(part.strip()) for part in "\n".join(shown).split("..."))
        assert re.fullmatch(pattern, done.stdout.strip(), re.S), done.stdout + done.stderr
        assert done.returncode == any(line.startswith("error") for line in shown)


def test_the_tutorial(tmp_path):
    blocks = BLOCK.findall((ROOT / "docs/tutorial.md").read_text("utf-8"))
    assert {language for language, *_ in blocks} == {"console", "c", "python", "diff"}
    for language, title, text in blocks:
        path = tmp_path / title
        if language == "console":
            run_session(text, tmp_path)
        elif language == "diff":
            apply_diff(path, text)
        elif path.exists():  # an excerpt
            assert text in path.read_text()
        else:
            path.write_text(text)


def test_the_example_in_the_readme(tmp_path):
    blocks = BLOCK.findall((ROOT / "README.md").read_text("utf-8"))
    (code,) = (text for language, _, text in blocks if language == "python")
    (c_file,) = (text for language, _, text in blocks if language == "c")
    (tmp_path / "example.py").write_text(code)
    (tmp_path / "dot.c").write_text(c_file)
    done = subprocess.run([sys.executable, tmp_path / "example.py"], capture_output=True, text=True)
    assert (done.returncode, done.stdout) == (0, "[40. 40. 40.]\n"), done.stderr


@pytest.mark.thorough
def test_the_page_on_conventions(tmp_path):
    blocks = BLOCK.findall((ROOT / "docs/conventions.md").read_text("utf-8"))
    for _, title, text in (block for block in blocks if block[0] == "c"):
        (tmp_path / title).write_text(text)
    script = "".join(text for language, _, text in blocks if language == "python")
    (tmp_path / "page.py").write_text(script)
    command = [sys.executable, "-W", "error::UserWarning", tmp_path / "page.py"]
    done = subprocess.run(command, capture_output=True, text=True)
    assert done.returncode == 0 and script.count("assert ") == 7, done.stderr
