"""Runs each page's examples in order, in an empty folder."""

import doctest
import inspect
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import entry_points, version
from itertools import groupby
from pathlib import Path

import pytest
import typer

import ttsstream
import ttsstream_shard
from tests.helpers import BIN, ROOT, call, run
from tools.docs import reference
from ttsstream.recipe.load import flat
from ttsstream.recipe.model import Recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
DROP_INS = ("fastpitch.md", "radmmm.md", "nemo.md", "f5.md")  # their Python runs inside a trainer: see trainers/
OWN_TEST = ("cleaning.md", "cluster.md")  # see browse/test_manual.py and cluster/test_manifests.py
OWN_PROCESS = ("trainers.md",)  # the others run in this one, which saves minutes
QUICKER = {"ttsstream-shard": "--workers 1", "ttsstream-train": "--steps 2 --workers 0", "bench": "--seconds 0.05"}
SCRIPTS = entry_points(group="console_scripts")
OURS = "ttsstream"
SET_UP = ("make ", "pip ", ". .venv")  # which is what runs these tests, and what test_install.py covers


def blocks(page):
    return re.findall(r"^```(sh|python|yaml)\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def shown_files(page):
    return re.findall(r"^<!-- file: (\S+) -->\n\n```\w+\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def run_elsewhere(*command):
    environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stdout + done.stderr


def run_shell(block):
    lines = [line for line in block.splitlines() if not line.startswith(SET_UP)]
    for are_ours, group in groupby(lines, lambda line: line.startswith(OURS)):
        if not are_ours:
            run_elsewhere("sh", "-ec", "\n".join(group))
            continue
        for name, *arguments in (shlex.split(line, comments=True) for line in group):
            call(SCRIPTS[name].load(), *arguments, *QUICKER.get(name, QUICKER.get(arguments[0], "")).split())


@pytest.mark.filterwarnings("ignore:.*(does not fit this recipe|upsampled)")
@pytest.mark.parametrize(
    "page",
    [page for page in PAGES if blocks(page) and page.parent.name != "reference" and page.name not in OWN_TEST],
    ids=lambda page: page.name,
)
def test_the_examples_run(page, tmp_path, request, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names, program = {}, ""
    for name, content in shown_files(page):
        Path(name).write_text(content)
    for language, block in blocks(page):
        if "transformers" in block:
            pytest.importorskip("transformers")  # which the lowest versions of torch cannot run
        for sign, fixture in ("s3://", "s3"), ("espeak-ng", "espeak"):
            if sign in block:
                request.getfixturevalue(fixture)
        if language == "sh":
            run_shell(block)
        elif language == "yaml":
            Path(block.split()[1]).parent.mkdir(exist_ok=True)
            Path(block.split()[1]).write_text(block)
        elif page.name in OWN_PROCESS:
            program += block
        elif page.name not in DROP_INS:
            exec(block, names)
    if program:
        run_elsewhere(sys.executable, "-c", program)


def test_the_manual_shows_the_example_of_an_own_trainer_as_it_is():
    files = {path.name: path.read_text("utf-8") for path in (ROOT / "examples/own_trainer").iterdir() if path.is_file()}

    assert dict(shown_files(ROOT / "docs/own-trainer.md")) == files


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """What the reference's first lines make."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("reference"))
        run_shell(blocks(reference.FOLDER / "python.md")[0][1])
    return folder


PUBLIC = {name: getattr(ttsstream, name) for name in ttsstream.__all__ if name != "__version__"}
PUBLIC |= {name: getattr(ttsstream_shard, name) for name in ttsstream_shard.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_its_arguments_and_members_and_its_examples_run(name, prepared, tmp_path, monkeypatch):
    public, runner = PUBLIC[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    shutil.copytree(prepared / "data", tmp_path / "data")
    monkeypatch.chdir(tmp_path)
    members = {key: value for key, value in vars(public).items() if not key.startswith("_")}
    is_built_by_users = (inspect.isfunction(public) or inspect.isfunction(public.__init__)) and name not in (
        "Frontend",
        "Utterance",
    )
    arguments = inspect.signature(public).parameters if is_built_by_users else ()

    results = [runner.run(test) for test in doctest.DocTestFinder().find(public, globs=dict(PUBLIC))]

    assert sum(result.attempted for result in results) and not any(result.failed for result in results)
    assert [each for each in arguments if not re.search(rf"^ +(\w+, )*{each}(, \w+)*: ", public.__doc__, re.M)] == []
    assert all(
        inspect.getdoc(value)
        for value in members.values()
        if inspect.isfunction(value) or inspect.isdatadescriptor(value)
    )


def test_objects_say_what_they_are(corpus, prepared):
    data = ttsstream.TTSDataset(corpus.url, batch_size=8, features="device")
    key = corpus.keys_where()[0]
    shown = {
        data: [str(corpus.url), data.version, "split='train'", f"utterances={data.num_utterances}", "batch_size=8"],
        ttsstream.TTSLoader(data, num_workers=2): [repr(data), "epoch=0, step=0, num_workers=2"],
        data.frontend: [f"symbols={len(data.frontend.symbols)}", "speakers=3", "sample_rate=22050"],
        data.utterance(key): [key, corpus.details[key]["speaker"]],
        ttsstream.DeviceFeatures(data): ["'mel'", "layout='radmmm'"],
        ttsstream.Stages(data.frontend, layout="nemo"): [repr(data.frontend), "'nemo'"],
        ttsstream.PromptDataset(prepared / "data/corpus/prompts.json", data.frontend): ["prompts.json", "prompts=1"],
    }

    assert [(thing, part) for thing, parts in shown.items() for part in parts if part not in repr(thing)] == []


def test_the_package_and_its_command_tell_their_version():
    assert run("ttsstream", "--version").stdout == f"ttsstream {ttsstream.__version__}\n"
    assert ttsstream.__version__ == version("ttsstream")


def test_the_readmes_links_lead_somewhere():
    for page in PAGES[:1]:  # MkDocs checks the others
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.is_file()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


@pytest.mark.skipif(typer.__version__ < "0.17", reason="beside a new Click, that Typer loses its arguments' help")
def test_the_reference_is_what_the_code_says():
    pytest.importorskip("transformers")
    written = {page.name: page.read_text("utf-8") for page in reference.FOLDER.iterdir()}

    assert [name for name, page in reference.pages().items() if written.pop(name) != page] == [], "run `make docs`"
    assert not written


def test_every_recipe_key_is_described():
    page = (reference.FOLDER / "recipe.md").read_text("utf-8")

    assert [key for key in flat(Recipe()) if f"`{key}`" not in page] == []


def test_the_site_builds_without_a_warning(tmp_path):
    run("mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)

    assert "plan.svg" in (tmp_path / "plan/index.html").read_text("utf-8")
