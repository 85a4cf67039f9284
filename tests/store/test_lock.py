"""The lease that guards an output on an object store. It needs only whole writes."""

import json
import time

import pytest
from pyarrow import fs

from vidgraph.schemas.errors import SetupError, UsageError
from vidgraph.store.lock import Lease


def lease(path, beat_s=0.05):
    return Lease(fs.LocalFileSystem(), str(path), "OUT", beat_s=beat_s)


def claim_from_elsewhere(path, beat="first"):
    owner = {"host": "elsewhere", "pid": 1, "started": 0}
    path.write_text(json.dumps({"owner": owner, "token": "theirs", "beat": beat}))


def test_a_held_lease_is_refused_and_a_released_one_is_free(tmp_path):
    first = lease(tmp_path / "lock")
    with pytest.raises(UsageError, match="Another run is writing to OUT"):
        lease(tmp_path / "lock")
    first.check()
    first.release()

    lease(tmp_path / "lock").release()
    assert not (tmp_path / "lock").exists()


def test_a_holder_on_another_machine_is_known_by_its_heartbeat(tmp_path, monkeypatch):
    claim_from_elsewhere(tmp_path / "lock")
    with monkeypatch.context() as patch:
        patch.setattr(
            time, "sleep", lambda _: claim_from_elsewhere(tmp_path / "lock", beat="later")
        )
        with pytest.raises(UsageError, match="Another run"):
            lease(tmp_path / "lock", beat_s=10)

    lease(tmp_path / "lock").release()


def test_a_writer_that_was_taken_for_dead_stops(tmp_path):
    held = lease(tmp_path / "lock", beat_s=1.5)
    claim_from_elsewhere(tmp_path / "lock")

    with pytest.raises(SetupError, match="taken over OUT"):
        held.check()
    held.release()
    assert (tmp_path / "lock").exists()
