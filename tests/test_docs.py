"""Holds the manual to the product. tests/manual.py says how a page's examples are run."""

import ast
import doctest
import inspect
import re
import shlex
import shutil
from collections import Counter
from importlib.metadata import version

import pytest
import typer

import ttsstream
import ttsstream_shard
from tests.helpers import ROOT, run
from tests.manual import PAGES, assert_shows, blocks, follow, run_shell
from tools.docs import reference
from ttsstream.recipe.load import flat
from ttsstream.recipe.model import Recipe

DROP_INS = ("fastpitch.md", "radmmm.md", "nemo.md", "f5.md")  # their Python runs inside a trainer: see trainers/
# See browse/test_manual.py, trainers/test_codec_lm.py, cluster/test_manifests.py and cli/test_help.py.
OWN_TEST = ("docs/cleaning.md", "docs/language-models.md", "docs/cluster.md", "docs/reference/commands.md")


def name_of(page):
    return str(page.relative_to(ROOT))


def has_examples(page):
    return any(block.language in ("sh", "python") for block in blocks(page)) and name_of(page) not in OWN_TEST


@pytest.mark.filterwarnings("ignore:.*(is not valid for this recipe|upsampled)")
@pytest.mark.parametrize("page", list(filter(has_examples, PAGES)), ids=name_of)
def test_the_examples_run_and_print_what_the_page_shows(page, tmp_path, request, monkeypatch):
    monkeypatch.chdir(tmp_path)
    examples = [block for block in blocks(page) if block.language != "text" or block.file]
    if page.name in DROP_INS:
        examples = [block for block in examples if block.language != "python"]
    code = "".join(block.text for block in examples)
    if "transformers" in code:
        pytest.importorskip("transformers")  # which the lowest versions of torch cannot run
    for sign, fixture in ("s3://", "s3"), ("espeak-ng", "espeak"):
        if sign in code.replace("s3://<", ""):
            request.getfixturevalue(fixture)

    follow(examples)


def test_an_output_that_was_not_printed_is_noticed():
    assert_shows("a ... c\nversion 0123456789abcdef", "a b c\nprogress\nversion fedcba9876543210")
    for shown in "speakers 2", "second\nfirst":
        with pytest.raises(AssertionError):
            assert_shows(shown, "first\nsecond\nspeakers 3")


def test_the_commands_that_cannot_run_here_have_only_known_flags():
    commands = reference.all_commands()
    lines = [line for page in PAGES for block in blocks(page) for line in block.text.splitlines()]
    shown = [shlex.split(line) for line in lines if line.startswith("ttsstream-shard ")]
    known = {flag for option in commands["ttsstream-shard"].params for flag in option.opts + option.secondary_opts}

    assert len(shown) > 50
    assert {word for words in shown for word in words if word.startswith("--")} <= known


def test_the_messages_that_troubleshooting_quotes_are_in_the_source():
    sources = [path for folder in ("ttsstream", "tools/shard") for path in (ROOT / folder).rglob("*.py")]
    nodes = (node for path in sources for node in ast.walk(ast.parse(path.read_text("utf-8"))))
    strings = "\n".join(str(node.value) for node in nodes if isinstance(node, ast.Constant))
    first_cells = re.findall(r'^\| (".*?") \|', (ROOT / "docs/troubleshooting.md").read_text("utf-8"), re.MULTILINE)
    quotes = re.findall(r'"(.*?)"', "".join(first_cells))

    assert len(quotes) > 10
    assert [quote for quote in quotes if quote not in strings] == []


def test_no_two_pages_convert_to_the_same_folder():
    """A reader follows several pages in one folder, and a second conversion to a dataset is refused."""
    pages = [page for page in PAGES if page.name not in ("commands.md", "python.md")]
    commands = ["".join(block.text for block in blocks(page) if block.language == "sh") for page in pages]
    folders = Counter(folder for text in commands for folder in set(re.findall(r"--out (data/\S+)", text)))

    assert [folder for folder, count in folders.items() if count > 1] == []


@pytest.mark.parametrize(
    ("page", "files"),
    [
        ("own-trainer.md", "examples/own_trainer/*"),
        ("language-models.md", "examples/codec_lm.py"),
        ("slurm.md", "tools/slurm/*"),
    ],
)
def test_a_page_shows_its_example_as_it_is(page, files):
    examples = {path.name: path.read_text("utf-8") for path in ROOT.glob(files) if path.is_file()}

    assert {block.file: block.text for block in blocks(f"docs/{page}") if block.file} == examples


@pytest.fixture(scope="module")
def prepared(tmp_path_factory):
    """What the reference's first lines make."""
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder := tmp_path_factory.mktemp("reference"))
        run_shell(blocks(reference.FOLDER / "python.md")[0].text)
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


def test_the_links_of_the_readme_and_the_changelog_lead_somewhere():
    for page in ROOT / "README.md", ROOT / "CHANGELOG.md":  # MkDocs checks the others
        for path, anchor in re.findall(r"\]\(([^)#]*)#?([^)]*)\)", page.read_text("utf-8")):
            target = page.parent / path if path else page
            assert target.is_file()
            if anchor:
                headings = re.findall(r"^#+ (.*)", target.read_text("utf-8"), re.MULTILINE)
                assert anchor in [re.sub(r"[^\w-]", "", heading.lower().replace(" ", "-")) for heading in headings]


@pytest.mark.skipif(typer.__version__ < "0.17", reason="beside a new Click, that Typer loses its arguments' help")
def test_the_reference_is_what_the_code_says():
    pytest.importorskip("transformers")
    pages = {page.name: page.read_text("utf-8") for page in reference.FOLDER.iterdir()}
    written = {name: page for name, page in pages.items() if page.startswith(reference.NOTICE)}

    assert [name for name, page in reference.pages().items() if written.pop(name) != page] == [], "run `make docs`"
    assert not written


def test_every_recipe_key_is_described():
    page = (reference.FOLDER / "recipe.md").read_text("utf-8")

    assert [key for key in flat(Recipe()) if f"`{key}`" not in page] == []


def test_the_site_builds_without_a_warning(tmp_path):
    run("mkdocs", "build", "--strict", "--site-dir", tmp_path, cwd=ROOT)

    assert "plan.svg" in (tmp_path / "plan/index.html").read_text("utf-8")
