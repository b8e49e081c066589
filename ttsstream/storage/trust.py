"""Opens a place that a manifest names. The manifest may be somebody else's, so it gets no say over what is ours."""

import os
import re
from dataclasses import replace

from ttsstream.errors import SettingsError
from ttsstream.storage.settings import MIRRORS_VARIABLE
from ttsstream.storage.store import Store, service_of

REMOTE = re.compile(r"(s3a?|gs|gcs|az|abfss?|hf|https?)://(?!.*::)", re.DOTALL)


def store_for(root: str, home: Store) -> Store:
    """Return the store of a root that the dataset at `home` names, or of the user's mirror of it."""
    storage = home.storage
    mirrors = {os.fspath(old).rstrip("/"): os.fspath(new).rstrip("/") for old, new in storage.mirrors.items()}
    old = max((old for old in mirrors if f"{root}/".startswith(f"{old}/")), key=len, default=None)
    if old is not None and ".." not in root.split("/") and "::" not in root:
        root = mirrors[old] + root.removeprefix(old)
    elif not (REMOTE.match(root) or (home.is_local and os.path.isabs(root) and "::" not in root)):
        raise SettingsError(
            f"The dataset {home.url} has its audio in {root}, and only you can choose that place for it. If the tars "
            f"are there, or elsewhere, say so: Storage(mirrors={{{root!r}: 'PLACE'}}), or {MIRRORS_VARIABLE}=OLD=NEW."
        )
    # A folder has no use for options, so they are meant for its tars, unless the manifest would pick their host.
    is_meant = home.is_local and (old is not None or not service_of(root)[1])
    return Store(root, storage if is_meant or service_of(root) == home.service else replace(storage, options={}))
