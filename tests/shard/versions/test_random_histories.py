"""Random sequences of updates, overwrites, removals, derivations and prunes, against a model of plain dicts."""

import io
import json
import random
import re
import tarfile
from dataclasses import dataclass, field, replace
from itertools import count

import numpy as np
import pytest
import soundfile

import ttsstream_shard
from tests.helpers import call, catalog, convert, files_with
from ttsstream import TTSDataset
from ttsstream.cli.main import app

RATE, STEPS = 22050, 15
STEPS_PER_LOAD = 5  # since loading takes longer than a step
SPEAKERS, TARS = ("anna", "bob", "carl"), ("p", "q", "r")
PATHS = [f"{letter}{sign}x.wav" for letter in "abcdefgh" for sign in "+=@~&!"]  # keys lack the signs, so many collide
FUNCTIONS = {
    "codes": lambda each: np.round(np.asarray(each.audio[:8]) * 32768).astype(np.int16),
    "loud": lambda each: each.text.upper(),
}


def samples_of(sound):
    return np.random.default_rng(sound).integers(-8000, 8000, 2048 + sound, np.int16)


def wav_of(sound):
    soundfile.write(file := io.BytesIO(), samples_of(sound), RATE, format="WAV")
    return file.getvalue()


@dataclass(frozen=True)
class Clip:
    """What the corpus says of one path."""

    text: str
    speaker: str
    sound: int
    tar: str


@dataclass
class Row:
    """What the dataset must hold of one path. The converter chooses a new row's key and split, which then stay."""

    clip: Clip
    key: str | None = None
    split: str | None = None
    columns: set = field(default_factory=set)


class Model:
    """What docs/versions.md promises. Rows go by their paths."""

    def __init__(self, in_place):
        self.in_place, self.rows = in_place, {}
        self.removed, self.removed_speakers = {}, {}

    def has_removed_audio(self, clip):
        return any(row.clip.sound == clip.sound for row in self.removed.values())

    def has_removed_name(self, path, clip):
        return path in self.removed or clip.speaker in self.removed_speakers.values()

    def stays_out(self, path, clip, stored=None):
        """What a `stored` clip of that path shares with a removed one does not count."""
        if self.has_removed_audio(clip) and not (stored and stored.sound == clip.sound):
            return True
        return self.has_removed_name(path, clip) and not (stored and self.has_removed_name(path, stored))

    def rows_after_overwrite(self, listed):
        stored = {path: row.clip for path, row in self.rows.items()}
        return {path: Row(clip) for path, clip in listed.items() if not self.stays_out(path, clip, stored.get(path))}

    def update(self, listed, restore=False):
        if self.in_place:  # a tar is listed whole
            tars = {clip.tar for clip in listed.values()}
            self.rows = {path: row for path, row in self.rows.items() if path in listed or row.clip.tar not in tars}
        for path, clip in listed.items():
            if path in self.rows:
                self.replace(path, clip, restore)
            elif restore or not self.stays_out(path, clip):
                self.rows[path] = Row(clip)

    def replace(self, path, clip, restore):
        row = self.rows[path]
        if clip.sound != row.clip.sound:
            if not restore and self.has_removed_audio(clip):
                if self.in_place:  # the old audio is gone
                    del self.rows[path]
                return
            row.columns.discard("codes")
        if clip.text != row.clip.text:
            row.columns.discard("loud")
        row.clip = clip

    def forget_removals(self, paths):
        for path in list(paths):
            self.removed.pop(path, None)
            self.removed_speakers.pop(path, None)

    def remove(self, paths, speaker=None):
        for path in paths:
            self.removed[path] = self.rows.pop(path)
            if speaker:
                self.removed_speakers[path] = speaker

    def hold_out(self, path):
        for row in self.rows.values():
            if row.clip.sound == self.rows[path].clip.sound:
                row.split = "val"


class History:
    """A corpus, its dataset and the model, which take the same steps. A failed test shows the steps as printed."""

    def __init__(self, folder, in_place, seed):
        self.random, self.numbers = random.Random(seed), count()
        self.folder, self.url, self.in_place = folder / "corpus", folder / "out", in_place
        self.model, self.clips, self.texts = Model(in_place), {}, {}
        self.unused_paths = self.random.sample(PATHS, len(PATHS))
        self.folder.mkdir()
        self.flags = "--corpus voices --val 0.3 " + ("--in-place" if in_place else "--shard-size 20KB")
        self.flags += f" --set f0.track={self.random.choice(['true', 'false'])}"
        for _ in range(8):
            self.add_clip()
        self.run(*self.write_sources(self.clips), flags=self.flags)
        self.model.update(self.clips)

    def run(self, *sources, flags):
        print("ttsstream-shard", *[source.name for source in sources], flags)
        convert(*sources, out=self.url, flags=flags)

    # Edits of the corpus, which return the paths to list.

    def put(self, path, clip):
        print("  put", path, clip)
        self.clips[path] = clip
        self.texts.setdefault(path, set()).add(clip.text)
        return [path]

    def new_text(self):
        return f"Words {next(self.numbers)} here."

    def new_sound(self):
        """Now and then it is one that another clip has, or a removed one had."""
        known = [*self.clips.values(), *(row.clip for row in self.model.removed.values())]
        if known and self.random.random() < 0.25:
            return self.random.choice(known).sound
        return next(self.numbers)

    def add_clip(self):
        path = self.unused_paths.pop()
        clip = Clip(self.new_text(), self.random.choice(SPEAKERS), self.new_sound(), self.random.choice(TARS))
        return self.put(path, clip)

    def change_clip(self, **changes):
        path = self.random.choice(list(self.clips))
        return self.put(path, replace(self.clips[path], **changes))

    def correct_text(self):
        return self.change_clip(text=self.new_text())

    def replace_audio(self):
        return self.change_clip(sound=self.new_sound())

    def correct_speaker(self):
        return self.change_clip(speaker=self.random.choice(SPEAKERS))

    def delete_clip(self):
        path = self.random.choice(list(self.clips))
        neighbours = [other for other, clip in self.clips.items() if clip.tar == self.clips[path].tar and other != path]
        if not neighbours:
            return [path]
        print("  delete", path)
        del self.clips[path]
        return neighbours

    def edit_corpus(self):
        """Make a few edits, and return the clips to list: those that it takes, or the whole corpus."""
        edits = [self.add_clip, self.add_clip, self.correct_text, self.replace_audio]
        edits += [self.correct_speaker, self.delete_clip]
        paths = [path for edit in self.random.sample(edits, self.random.randint(1, 3)) for path in edit()]
        if self.random.random() < 0.3:
            return dict(self.clips)
        return self.select_clips(paths)

    def select_clips(self, paths):
        if self.in_place:
            tars = {self.clips[path].tar for path in paths if path in self.clips}
            return {path: clip for path, clip in self.clips.items() if clip.tar in tars}
        return {path: self.clips[path] for path in paths if path in self.clips}

    def write_sources(self, listed):
        if self.in_place:
            return [self.write_tar(tar) for tar in sorted({clip.tar for clip in listed.values()})]
        lines = []
        for path, clip in listed.items():
            (self.folder / path).write_bytes(wav_of(clip.sound))
            lines.append(f"{path}|{clip.speaker}|{clip.text}")
        self.random.shuffle(lines)
        return [self.write_list("list.txt", ["audio|speaker|text", *lines])]

    def write_tar(self, name):
        with tarfile.open(self.folder / f"{name}.tar", "w") as tar:
            for path, clip in self.clips.items():
                if clip.tar == name:
                    words = json.dumps({"text": clip.text, "speaker": clip.speaker}).encode()
                    for member_name, data in (path, wav_of(clip.sound)), (path.replace(".wav", ".json"), words):
                        member = tarfile.TarInfo(member_name)
                        member.size = len(data)
                        tar.addfile(member, io.BytesIO(data))
        return self.folder / f"{name}.tar"

    def write_list(self, name, lines):
        print(f"  {name}:", *[line.partition("|")[0] for line in lines])
        (self.folder / name).write_text("".join(f"{line}\n" for line in lines))
        return self.folder / name

    # The steps.

    def update(self, flags=""):
        listed = self.edit_corpus()
        sources = self.write_sources(listed)
        if self.in_place or flags or self.random.random() < 0.5:
            self.run(*sources, flags=f"--update --corpus voices {flags}")
        else:
            rows = [{"audio": path, "speaker": clip.speaker, "text": clip.text} for path, clip in listed.items()]
            print("convert(update=True)", *listed)
            ttsstream_shard.convert(rows, self.url, corpus="voices", audio_root=self.folder, update=True)
        self.model.update(listed)

    def relist(self):
        """List the same clips again, from another folder."""
        self.folder = self.folder.rename(self.folder.with_name(f"corpus-{next(self.numbers)}"))
        self.run(*self.write_sources(self.clips), flags="--update --corpus voices")
        self.model.update(self.clips)

    def hold_out(self):
        path = self.random.choice(list(self.model.rows))
        name = self.random.choice([path, self.model.rows[path].key])
        self.run(flags=f"--update --val {self.write_list('val.txt', [name])}")
        self.model.hold_out(path)

    def remove(self):
        """Remove by key, by path or by speaker, alone or in an update."""
        rows = self.model.rows
        path, speaker = self.random.choice(list(rows)), None
        paths, line = [path], self.random.choice([path, rows[path].key])
        if self.random.random() < 0.3:
            speaker = rows[path].clip.speaker
            paths, line = [each for each, row in rows.items() if row.clip.speaker == speaker], f"speaker={speaker}"
        if len(rows) - len(paths) < 4:  # an update refuses to leave no row
            return
        self.model.remove(paths, speaker)
        flags = f"--remove {self.write_list('remove.txt', [line])}"
        if self.random.random() < 0.3:
            self.update(flags)
        else:
            self.run(flags=f"--update {flags}")

    def restore(self):
        listed = dict(self.clips)
        if not self.in_place:
            listed = self.select_clips(self.random.sample(list(listed), len(listed) // 2))
        self.run(*self.write_sources(listed), flags="--update --corpus voices --restore")
        self.model.forget_removals(self.model.removed if self.in_place else listed)
        self.model.update(listed, restore=True)

    def overwrite(self):
        """Convert the whole corpus anew, and now and then forget the removals."""
        self.edit_corpus()
        flags = f"{self.flags} --overwrite"
        if self.random.random() < 0.25 or not self.model.rows_after_overwrite(self.clips):
            flags += " --restore"
            self.model.forget_removals(self.model.removed)
        self.run(*self.write_sources(self.clips), flags=flags)
        self.model.rows = self.model.rows_after_overwrite(self.clips)

    def derive(self):
        names = self.random.choice([["codes"], ["loud"], ["codes", "loud"]])
        update = self.random.random() < 0.5
        print(f"derive({names}, {update=})")
        ttsstream_shard.derive(self.url, {name: FUNCTIONS[name] for name in names}, update=update)
        for row in self.model.rows.values():
            row.columns.update(names)

    def prune(self):
        print("prune")
        call(app, "prune", self.url, "--keep", 1)
        for path in self.model.removed:
            for text in self.texts[path]:
                assert files_with(self.url, text.encode()) == []
                assert files_with(self.url, text.upper().encode()) == []

    def take_step(self):
        steps = {self.update: 6, self.remove: 4, self.derive: 3, self.prune: 2, self.overwrite: 2}
        steps |= {self.relist: 1, self.hold_out: 1, self.restore: 1}
        [step] = self.random.choices(list(steps), list(steps.values()))
        sounds = {path: row.clip.sound for path, row in self.model.rows.items()}
        step()
        self.check_catalog(sounds)

    # The checks.

    def check_catalog(self, earlier_sounds):
        entries, rows = catalog(self.url), self.model.rows
        assert sorted(entry["audio"] for entry in entries) == sorted(rows)
        sounds = [row.clip.sound for row in rows.values()]
        for entry in entries:
            row = rows[entry["audio"]]
            if row.key is None:
                assert re.fullmatch(r"\w*x(-\w+)*", entry["key"])
                assert entry["key"] not in [each.key for each in self.model.removed.values()]
                row.key = entry["key"]
            has_joined_twins = row.clip.sound != earlier_sounds.get(entry["audio"]) and sounds.count(row.clip.sound) > 1
            if row.split is None or has_joined_twins:
                row.split = entry["split"]
            assert (entry["key"], entry["split"]) == (row.key, row.split)
            assert (entry["text"], entry["speaker"]) == (row.clip.text, row.clip.speaker)
        assert len({row.key for row in rows.values()}) == len(rows)
        assert len({(row.clip.sound, row.split) for row in rows.values()}) == len(set(sounds))

    def check_batches(self):
        rows = self.model.rows.values()
        for split in {row.split for row in rows}:
            expected = {row.key: samples_of(row.clip.sound).tolist() for row in rows if row.split == split}
            loaded = self.load("audio", split=split)
            assert {key: np.round(audio.numpy().ravel() * 32768).tolist() for key, audio in loaded.items()} == expected

        table = TTSDataset(self.url, batch_size=1, split="all", overrides={"batch.fields": ["text"]}).catalog
        for name in FUNCTIONS:
            keys = [entry["key"] for entry in table.to_pylist() if entry.get(f"has_{name}")]
            assert sorted(keys) == sorted(row.key for row in rows if name in row.columns)
        if loud := {row.key: row.clip.text.upper() for row in rows if "loud" in row.columns}:
            assert self.load("loud", list(loud)) == loud
        if codes := {row.key: samples_of(row.clip.sound)[:8].tolist() for row in rows if "codes" in row.columns}:
            assert {key: value.tolist() for key, value in self.load("codes", list(codes)).items()} == codes

    def load(self, name, keys=None, split="all"):
        """Return each row's value, and check the text that comes with it, which may be a sidecar's."""
        overrides = {"batch.fields": [name, "text_raw"], "select.keys": keys}
        batches = list(TTSDataset(self.url, batch_size=1, split=split, overrides=overrides))
        texts = {row.key: row.clip.text for row in self.model.rows.values()}
        assert [batch["text_raw"][0] for batch in batches] == [texts[batch["keys"][0]] for batch in batches]
        return {batch["keys"][0]: batch[name][0] for batch in batches}


@pytest.mark.slow_after(4)
@pytest.mark.filterwarnings("ignore:.*statistics are measured at each start")
@pytest.mark.parametrize("in_place", [False, True], ids=["packed", "in place"])
@pytest.mark.parametrize("seed", range(40))
def test_a_dataset_holds_exactly_the_models_rows_after_each_step(tmp_path, seed, in_place):
    history = History(tmp_path, in_place, seed)
    history.check_catalog({})

    for step in range(1, STEPS + 1):
        history.take_step()
        if step % STEPS_PER_LOAD == 0:
            history.check_batches()

    history.prune()
    call(app, "verify", history.url)
