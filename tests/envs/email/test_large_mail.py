import gzip
import tarfile
from pathlib import Path

import pytest

from rollyard import UsageError
from rollyard.envs.email.mail import sources

HEAD = b"From: a@x.example\nTo: b@x.example\nDate: Thu, 1 Mar 2001 10:00:00 +0000\n\n"


@pytest.fixture(autouse=True)
def low_limit(monkeypatch):
    monkeypatch.setattr(sources, "LARGEST_MESSAGE", 2 << 20)


def vast(start):
    return gzip.compress(start) + gzip.compress(b"a" * 2**23) * 1024


def test_a_vast_message_is_skipped_without_being_unpacked():
    Path("mail").mkdir()
    Path("mail/vast.eml.gz").write_bytes(vast(HEAD))
    Path("mail/small.eml").write_bytes(HEAD + b"Hello")
    with tarfile.open("mail.tar", "w") as archive:
        archive.add("mail")
    for source in ("mail", "mail.tar"):
        skipped = sources.Skipped()
        assert [each.body for each in sources.messages_in(Path(source), skipped)] == ["Hello"]
        assert skipped.counts == {"over the limit of 2 MiB": 1}


def test_an_mbox_with_a_vast_message_is_refused():
    Path("mbox.gz").write_bytes(vast(b"From a Thu Mar  1 10:00:00 2001\n" + HEAD))
    with pytest.raises(UsageError, match="holds a message over the limit of 2 MiB"):
        [*sources.messages_in(Path("mbox.gz"), sources.Skipped())]
