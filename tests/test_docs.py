"""Runs each page's examples in order, in a folder that has made-up versions of the corpora that they name."""

import doctest
import inspect
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import entry_points, version

import pytest

import ttsstream
import ttsstream_shard
from examples.synthetic_speech import write_corpus
from tests import foreign
from tests.helpers import BIN, ROOT, call, run
from ttsstream.recipe.load import flat
from ttsstream.recipe.model import Recipe

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
DROP_INS = ("fastpitch.md", "radmmm.md", "nemo.md")  # their Python runs inside a trainer: see trainers/test_drop_in.py
OWN_PROCESS = ("trainers.md",)  # the others run in this one, which saves minutes
QUICKER = {"ttsstream-shard": ("--workers", 1), "bench": ("--seconds", 0.05)}
SCRIPTS = entry_points(group="console_scripts")


def blocks(page, language):
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text("utf-8"), re.MULTILINE | re.DOTALL)


def commands(page):
    # make and pip are what runs these tests, and what test_install.py covers.
    return [line for block in blocks(page, "sh") for line in block.splitlines() if line.startswith("ttsstream")]


@pytest.fixture(scope="module")
def lists(tmp_path_factory):
    folder = tmp_path_factory.mktemp("docs")
    for name in ("lists/en_US.txt", "lists/de_DE.txt", "LJSpeech-1.1/LJ.txt"):
        rows = [line.split("|") for line in write_corpus(folder / name, 60, syllables=(2, 9)).read_text().splitlines()]
    (folder / "LJSpeech-1.1/metadata.csv").write_text("".join(f"{row[0][5:-4]}|{row[1]}|{row[1]}\n" for row in rows))
    entries = (json.dumps({"audio_filepath": f"LJSpeech-1.1/{row[0]}", "text": row[1]}) for row in rows)
    (folder / "train.json").write_text("\n".join(entries))
    foreign.emilia(folder / "tars", foreign.clips(folder / "speech", 8), tars=2)
    (folder / "fixes.txt").write_text(f"{rows[0][0][5:-4]}|ha ha\n")
    (folder / "withdrawn.txt").write_text(f"{rows[1][0][5:-4]}\n")
    (folder / "prompts.json").write_text('[{"script": "ha so", "spk_id": "alto", "language": "en_US"}]')
    return folder


@pytest.mark.filterwarnings("ignore:.*(does not fit this recipe|upsampled)")
@pytest.mark.parametrize(
    "page", [page for page in PAGES if commands(page) or blocks(page, "python")], ids=lambda p: p.name
)
def test_the_examples_run(page, lists, corpus, tmp_path, request, monkeypatch):
    folder, shell = shutil.copytree(lists, tmp_path / "home"), "\n".join(commands(page))
    if "s3://" in shell:
        request.getfixturevalue("s3")
    for url in ("data/lj", "data/multi"):
        if f"--out {url}" not in shell.replace(f"{url} --out {url}", ""):
            shutil.copytree(corpus.url, folder / url)
    for block in blocks(page, "yaml"):
        (folder / block.split()[1]).write_text(block)
    monkeypatch.chdir(folder)
    program = "" if page.name in DROP_INS else "\n".join(blocks(page, "python"))
    if page.name in OWN_PROCESS:
        environment = os.environ | {"PATH": f"{BIN}{os.pathsep}{os.environ['PATH']}"}
        for command in ["sh", "-ec", shell], [sys.executable, "-c", program]:
            done = subprocess.run(command, env=environment, capture_output=True, text=True, timeout=300)
            assert done.returncode == 0, done.stdout + done.stderr
        return
    for name, *arguments in (shlex.split(line, comments=True) for line in commands(page)):
        call(SCRIPTS[name].load(), *arguments, *QUICKER.get(name, QUICKER.get(arguments[0], ())))
    exec(program, {})


PUBLIC = {name: getattr(ttsstream, name) for name in ttsstream.__all__ if name != "__version__"}
PUBLIC |= {name: getattr(ttsstream_shard, name) for name in ttsstream_shard.__all__}


@pytest.mark.parametrize("name", PUBLIC)
def test_a_public_name_explains_its_arguments_and_members_and_its_examples_run(
    name, lists, corpus, tmp_path, monkeypatch
):
    public, runner = PUBLIC[name], doctest.DocTestRunner(optionflags=doctest.ELLIPSIS)
    shutil.copytree(corpus.url, tmp_path / "data/multi")
    shutil.copy(lists / "prompts.json", tmp_path)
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


def test_objects_say_what_they_are(corpus, lists):
    data = ttsstream.TTSDataset(corpus.url, batch_size=8, features="device")
    key = corpus.keys_where()[0]
    shown = {
        data: [str(corpus.url), data.version, "split='train'", f"utterances={data.num_utterances}", "batch_size=8"],
        ttsstream.TTSLoader(data, num_workers=2): [repr(data), "epoch=0, step=0, num_workers=2"],
        data.frontend: [f"symbols={len(data.frontend.symbols)}", "speakers=3", "sample_rate=22050"],
        data.utterance(key): [key, corpus.details[key]["speaker"]],
        ttsstream.DeviceFeatures(data): ["'mel'", "layout='radmmm'"],
        ttsstream.Stages(data.frontend, layout="nemo"): [repr(data.frontend), "'nemo'"],
        ttsstream.PromptDataset(lists / "prompts.json", data.frontend): ["prompts.json", "prompts=1"],
    }

    assert [(thing, part) for thing, parts in shown.items() for part in parts if part not in repr(thing)] == []


def test_the_package_and_its_command_tell_their_version():
    assert run("ttsstream", "--version").stdout == f"ttsstream {ttsstream.__version__}\n"
    assert ttsstream.__version__ == version("ttsstream")


def test_links_lead_somewhere():
    for page in PAGES:
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            headings = re.findall(r"^#+ (.*)", (page.parent / path if path else page).read_text("utf-8"), re.MULTILINE)
            assert not anchor or anchor in [
                re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings
            ], (page, anchor)


def test_every_recipe_key_is_described():
    described = "".join((ROOT / f"docs/{page}.md").read_text("utf-8") for page in ("recipes", "epochs", "models"))

    assert [key for key in flat(Recipe()) if f"`{key.removeprefix('select.')}`" not in described] == []
