"""Every command's help starts with a sentence and two examples that work, and every command tells its version."""

import re
import shlex
from pathlib import Path

import pytest
from typer.testing import CliRunner

from tests.helpers import call, manifest, run
from tools.docs.reference import PROGRAMS, all_commands
from ttsstream import __version__
from ttsstream.cli import main
from ttsstream.cli.help_page import ARGUMENTS, read_help
from ttsstream.launch import cli as launch
from ttsstream_shard import export

COMMANDS = all_commands()
SUBCOMMANDS = list(COMMANDS["ttsstream"].commands)
APPS = dict(zip([name for name in COMMANDS if not name.startswith("ttsstream ")], PROGRAMS, strict=True))
A_HANDFUL = 7  # options, with --version and --help
every_command = pytest.mark.parametrize("name", COMMANDS)


def split_program(line):
    """Return the program that a line of shell starts, and its arguments."""
    [program] = [name for name in APPS if f"{line} ".startswith(f"{name} ")]
    return program, shlex.split(line.removeprefix(program))


def call_line(line):
    program, arguments = split_program(line)
    return call(APPS[program], *arguments)


def help_text(name):
    program, arguments = split_program(name)
    return CliRunner().invoke(APPS[program], [*arguments, "--help"], terminal_width=78).stdout


def examples(name):
    return [line for line in read_help(COMMANDS[name]).examples.splitlines() if not line.startswith("#")]


@every_command
def test_help_starts_with_one_sentence_and_two_unbroken_examples(name):
    _, summary, shown, *_ = help_text(name).split("\n\n")
    title, *lines = map(str.strip, shown.splitlines())

    assert re.fullmatch(r"[A-Z][^.]+\.", summary.strip())
    assert title == "Examples:"
    assert [line for line in lines if not line.startswith("#")] == examples(name)
    assert [line.startswith(f"{name} ") for line in examples(name)] == [True, True]


@every_command
def test_every_option_is_explained_in_sentences_under_a_heading(name):
    text, groups = help_text(name), read_help(COMMANDS[name]).groups
    options = {title: entries for title, entries in groups.items() if title != ARGUMENTS}
    spelled = " ".join(entry.spelling for entries in options.values() for entry in entries).replace(",", "").split()

    for parameter in COMMANDS[name].params:
        if parameter.param_type_name == "option":
            assert parameter.opts[0] in spelled
            assert parameter.is_flag or parameter.metavar
    for title, entries in options.items():
        assert f"\n{title}:\n  {entries[0].spelling}\n" in text
        for entry in entries:
            assert re.fullmatch(r"(?!Default|The |A |Of )[A-Z]\S+ \S+ .+\.", entry.meaning)
    if len(options) == 1:
        assert len(*options.values()) <= A_HANDFUL


def test_the_list_of_subcommands_has_whole_summaries_at_80_columns():
    listed = help_text("ttsstream").partition("Commands:\n")[2].partition("\n\n")[0]

    assert max(map(len, listed.splitlines())) <= 80
    for name in SUBCOMMANDS:
        assert f"{name} {read_help(COMMANDS[f'ttsstream {name}']).summary}" in " ".join(listed.split())


def test_brackets_stay_text_in_help_and_in_usage_errors():
    assert "Write a list as [a, b]" in " ".join(help_text("ttsstream-shard").split())
    assert "[/bold]" in call(main.app, "[/bold]", code=2).output


@every_command
def test_a_bare_version_flag_prints_the_programs_version(name):
    program, _ = split_program(name)

    assert call_line(f"{name} --version").stdout == f"{program} {__version__}\n"
    assert "the program's version" in " ".join(help_text(name).split())


def test_the_version_flag_with_a_value_still_chooses_the_datasets_version(corpus, tmp_path):
    version, unknown = manifest(corpus.url)["version"], "0" * 16

    assert version in call(main.app, "info", "--version", version, corpus.url).stdout
    assert unknown in call(main.app, "info", corpus.url, "--version", unknown, code=1).output
    assert unknown in call(export.app, corpus.url, "--out", tmp_path, "--version", unknown, code=1).output


def test_a_command_that_reads_no_version_refuses_the_flag_beside_other_arguments():
    assert "must be the only argument" in call(main.app, "prune", "data", "--version", "0" * 16, code=2).output


def test_a_version_flag_after_the_script_goes_to_the_script(monkeypatch):
    launched = []
    monkeypatch.setattr(launch, "launch", lambda command, *_: launched.append(command) or 0)

    call(launch.app, __file__, "--version")

    assert launched == [[__file__, "--version"]]


@every_command
def test_the_examples_parse(name):
    for line in examples(name):
        program, arguments = split_program(line)
        if program == "ttsstream":
            program = f"ttsstream {arguments.pop(0)}"
        COMMANDS[program].make_context(program, arguments)


@pytest.fixture(scope="module")
def examples_folder(tmp_path_factory):
    """A folder with the sample corpus and data/multi, as the first examples make them."""
    folder = tmp_path_factory.mktemp("examples")
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(folder)
        call_line(examples("ttsstream sample-corpus")[0])
        call_line(f"{examples('ttsstream-shard')[0]} --workers 1")
    return folder


@pytest.fixture
def in_examples_folder(examples_folder, monkeypatch):
    monkeypatch.chdir(examples_folder)


@pytest.mark.usefixtures("in_examples_folder")
@pytest.mark.parametrize(
    "name",
    [
        *(f"ttsstream {name}" for name in ("info", "check", "plan", "verify", "prune")),
        "ttsstream-export",
        *(
            pytest.param(name, marks=pytest.mark.slow)
            for name in ("ttsstream", "ttsstream sample-corpus", "ttsstream show", "ttsstream doctor")
        ),
    ],
)
def test_the_examples_run(name):
    for line in examples(name):
        call_line(line)


@pytest.mark.slow
@pytest.mark.usefixtures("in_examples_folder")
def test_the_examples_that_convert_measure_train_and_speak_run():
    """Only parsed are the examples of browse, which serves until it is stopped, and the one for eight GPUs."""
    Path("train.py").write_text("import sys\nassert sys.argv[1:] == ['--epochs', '10']\n")
    lines = [f"{examples('ttsstream-shard')[1]} --workers 1"]
    lines += [f"{line} --seconds 0.05" for line in examples("ttsstream bench")]
    lines += [examples("ttsstream-train")[0], *examples("ttsstream-launch"), *examples("ttsstream-say")]
    lines += examples("python -m ttsstream_train.synthesize")

    for line in lines:
        run(*shlex.split(line), cwd=".")
