import csv
import gzip
import importlib.util
import mailbox
import os
import signal
import sqlite3
import tarfile
from base64 import b64encode
from contextlib import closing, suppress
from datetime import UTC, datetime
from email.message import EmailMessage
from email.utils import format_datetime
from pathlib import Path

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from rollyard.core.errors import UsageError
from rollyard.envs.email.mail import sources
from rollyard.envs.email.mail.dates import minute_of, seconds
from rollyard.envs.email.mail.inbox import Inbox
from rollyard.envs.email.mail.index import open_index
from rollyard.envs.email.mail.message import Unusable, addresses
from rollyard.envs.email.mail.mime import parsed
from tests.envs.email.letters import BOB, EVE, ME, indexed, jsonl, row, stored
from tests.support import cli, cli_json, started, until

ROWS = [
    row(
        "a", "The price is $40.\n\nFrom here on, it rises.\nFrom 9:00 too.", subject='A "deal", ok'
    ),
    row("b", "Café at noon? " + "long " * 40 + "end", "2001-03-02 23:59:59", ME, (BOB, EVE)),
    row("c", "", "1999-12-31 00:00:00", subject="Grüße 東京", cc=[EVE], bcc=["boss@x.example"]),
    row(
        "d", "The price is $40.\n\nFrom here on, it rises.\nFrom 9:00 too.", subject='A "deal", ok'
    ),
]
HEAD = b"Date: Mon, 14 May 2001 16:39:00 -0700 (PDT)\nFrom: bob@x.example\n"


def letter(each):
    message = EmailMessage()
    message["Message-ID"], message["Subject"] = each["message_id"], each["subject"]
    message["Date"] = format_datetime(datetime.fromisoformat(each["date"]).replace(tzinfo=UTC))
    message["From"] = f'"Doe, J." <{each["from"]}>'
    for name in ("to", "cc", "bcc"):
        if each[name]:
            message[name] = ", ".join(each[name])
    message.set_content(each["body"])
    return message


def as_tree(name="maildir", suffix="."):
    for number, each in enumerate(ROWS):
        path = Path(name, "doe-j", "inbox" if number % 2 else "sent", f"{number}{suffix}")
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(letter(each)).replace(b"\n", b"\r\n"))
    return name


def as_archive():
    with tarfile.open("enron.tar.gz", "w:gz") as archive:
        archive.add(as_tree())
    return "enron.tar.gz"


def as_box(kind, name):
    with closing(kind(name)) as box:
        for each in reversed(ROWS):
            box.add(letter(each))
    return name


def as_maildir():
    as_box(mailbox.Maildir, "Mail")
    Path("Mail/tmp/1").write_bytes(HEAD + b"\nStill being deliv")
    return "Mail"


def as_packed_mbox():
    Path("box.gz").write_bytes(gzip.compress(Path(as_box(mailbox.mbox, "box")).read_bytes()))
    return "box.gz"


def as_csv(rows):
    with Path("emails.csv").open("w", newline="", encoding="utf-8") as file:
        writer = csv.DictWriter(file, [*rows[0]])
        writer.writeheader()
        writer.writerows(rows)
    return "emails.csv"


def as_parquet():
    parquet = pytest.importorskip("pyarrow.parquet")
    table = pytest.importorskip("pyarrow").Table
    Path("data").mkdir()
    rows = [each | {"date": datetime.fromisoformat(each["date"])} for each in ROWS]
    for number, shard in enumerate((rows[:2], rows[2:])):
        parquet.write_table(table.from_pylist(shard), f"data/train-{number}.parquet")
    return "data"


FORMATS = {
    "tree": as_tree,
    "tar.gz": as_archive,
    "Maildir": as_maildir,
    "mbox": lambda: as_box(mailbox.mbox, "all.mbox"),
    "gzipped mbox": as_packed_mbox,
    "eml": lambda: as_tree("saved", ".eml"),
    "Kaggle": lambda: as_csv(
        [{"file": "a/1.", "message": bytes(letter(r)).decode()} for r in ROWS]
    ),
    "CSV": lambda: as_csv(ROWS),
    "Parquet": as_parquet,
}


@pytest.mark.parametrize("kind", FORMATS)
def test_every_format_gives_the_same_index_as_jsonl(kind):
    expected, _ = indexed(jsonl("mail.jsonl", ROWS), "expected.db")
    written, skipped = indexed(FORMATS[kind]())
    assert (written, skipped.counts) == (expected, {})
    assert written[:3] == (3, 1, 4)
    assert Path("mail.db").read_bytes() == Path("expected.db").read_bytes()


def test_each_of_cpythons_sample_messages_is_indexed_or_skipped_with_a_reason():
    package = importlib.util.find_spec("test")
    folder = Path(package.origin).parent / "test_email" / "data" if package else None
    if not (folder and folder.is_dir()):
        pytest.skip("this Python was installed without its test package")
    written, skipped = indexed(folder)
    files = [*folder.iterdir()]
    assert written.messages + written.duplicates + skipped.counts.total() == len(files) > 45
    assert skipped.counts.keys() <= {"not a message", "no date", "no address"}
    for path in folder.glob("msg_*"):
        head = path.read_bytes().replace(b"\r\n", b"\n").partition(b"\n\n")[0]
        if b"\nDate:" in head and b"@" in head:
            assert indexed(path, "one.db")[0].messages == 1, path
    bodies = [body for [body] in stored(query="SELECT body FROM messages")]
    assert "Hi there,\n\nThis is the dingus fish.\n\n[attachment: dingusfish.gif]" in bodies


def test_a_subject_may_mix_encoded_words_and_raw_text():
    subject = b"=?iso-8859-1?q?it=92s?=\n =?utf-8?b?5p2x?= \xc3\xa0"
    assert parsed(HEAD + b"Subject: " + subject).subject == "it\u2019s東 à"


def test_the_quirks_of_enrons_headers_are_read():
    message = parsed(
        b"Message-ID: <1.JavaMail.evans@thyme>\r\nDate: Wed, 3 Jan 0001 16:39:00 -0800 (PST)\r\n"
        b"From: K..Allen@enron.com\r\nTo: e-mail <mari.>, 'o'neal@enron.com', \r\n"
        b"\tlegal <.taylor@enron.com>\r\nSubject: A long\r\nline\r\nDate: Monday, March 12\r\n"
        b"Content-Type: text/plain; charset=ANSI_X3.4-1968\r\n"
        b"Content-Transfer-Encoding: quoted-printable\r\nX-To: other@enron.com\r\n\r\n"
        b"It=92s fi=\r\nne"
    )
    assert (minute_of(message.sent), message.sender) == ("2001-01-04 00:39", "k..allen@enron.com")
    assert message.to == ("o'neal@enron.com", ".taylor@enron.com")
    assert (message.subject, message.body) == ("A long line", "It\u2019s fine")


@pytest.mark.parametrize(
    ("rest", "body"),
    [
        (b"Content-Type: text/plain; charset=koi8-r\n\n" + "Привет".encode("koi8-r"), "Привет"),
        (
            b'Content-Type: text/plain; charset="iso-2022-jp"\n\n' + "東京".encode("iso2022_jp"),
            "東京",
        ),
        (b"Content-Type: text/plain; charset=iso-8859-1\n\ncaf\xc3\xa9", "café"),
        (b"Content-Type: text/plain; charset=hex\n\ncaf\xe9", "café"),
        (b"Content-Transfer-Encoding: BASE64\n\n" + b64encode(b"cut short here")[:-7], "cut short"),
        (
            b"Content-Type: text/html\n\n<style>p {}</style><p title='x'>R&amp;D,\n1 < 2</p>"
            b"&#%b;<!-- no --><tr><td>a</td><td>b<script>no" % (b"9" * 5000),
            "R&D, 1 < 2\na b",
        ),
        (
            b"Content-Type: multipart/alternative; boundary=B\n\n--B\nContent-Type: text/html\n\n"
            b"<b>rich</b>\n--B\nContent-Type: text/plain\n\nplain\n--B--",
            "plain",
        ),
        (
            b"Content-Type: multipart/alternative; boundary=B\n\n--B\n\n\n--B\n"
            b"Content-Type: text/html\n\n<b>rich</b>\n--B--",
            "rich",
        ),
        (b"Content-Type : text/html\n\n<![if x]>a<![odd]><title>no</title> R&D", "a R&D"),
        (b"Content-Transfer-Encoding: base64 \n\n" + b64encode(b"spaced"), "spaced"),
        (b"Content-Type: message/rfc822\n\nSubject: Old\n\ninner", "Subject: Old\n\ninner"),
        (b"Content-Type: multipart/mixed; boundary=lost\n\nstill here", "still here"),
    ],
)
def test_a_body_is_read_whatever_it_is_wrapped_in(rest, body):
    assert parsed(HEAD + rest).body == body


@pytest.mark.parametrize(
    "value",
    [
        f'"{EVE}" <{ME}>, {BOB} (not {EVE})',
        f"team: {ME.upper()}; {BOB}",
        f'["{ME}", "Bob <{BOB}>"]',
        f"['{ME}' '{BOB}']",
        [ME, None, "", BOB, ME],
    ],
)
def test_addresses_are_told_from_the_names_beside_them(value):
    assert addresses(value) == (ME, BOB)


@pytest.mark.parametrize(
    "written",
    [
        *("2001-03-09T14:05:00Z", "2001/3/9 2:05 PM", "2001-03-09 15:05:00 +01:00", 984146700000),
        *("Fri, 9 Mar 2001 09:05:00 -0500", "9 Mar 01 09:05 EST", "March 9, 2001 2:05 PM"),
    ],
)
def test_a_date_is_read_in_any_form_that_has_one_meaning(written):
    assert seconds(written) == 984146700


PIECES = [
    *(HEAD, b"\n", b"\n\n", b"--B\n", b"To: ", b"Subject: =?utf-7?q?+2AA-?= =?x?b?a?=", b"\xff\0"),
    *(b"Content-Type: multipart/mixed; boundary=B\n", b"Content-Type: text/html; charset="),
    *(
        b"Content-Transfer-Encoding: base64\n",
        b"Content-Type: message/rfc822\n",
        b"utf-16",
        b"idna",
    ),
    *(b"Content-Disposition: attachment; filename*=", b"<![", b'"', b"@", b"Date: 31 Dec 9999 "),
]


@settings(max_examples=300)
@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4), max_size=12))
def test_any_bytes_give_a_message_that_can_be_stored_or_a_reason(pieces):
    with suppress(Unusable):
        message = parsed(HEAD + b"".join(pieces))
        assert message.sender == BOB or message.sender.startswith(BOB)
        assert b"\0" not in (message.subject + message.body).encode()


def test_an_mbox_is_parted_in_the_same_places_wherever_its_blocks_end(monkeypatch):
    postmark = b"From bob Mon May 14 16:39:00 2001\n"
    body = b"\nFrom now on,\nNote: this\n>From me\n\n"
    Path("box").write_bytes(postmark + HEAD + body + postmark + HEAD + b"\nSecond\n")
    for size in range(1, 140, 3):
        monkeypatch.setattr(sources, "_BLOCK", size)
        found = sources.messages_in(Path("box"), sources.Skipped())
        assert [each.body for each in found] == ["From now on,\nNote: this\nFrom me", "Second"]


def test_copies_become_one_message_that_answers_to_each_id_and_reaches_each_reader():
    rows = [row("b", "Same"), row("a", "Same", bcc=[EVE]), row("a", "Other"), row("", "Bare")]
    rows[-1]["message_id"] = None
    assert indexed(jsonl("mail.jsonl", rows))[0][:2] == (3, 1)
    mine, hers = (Inbox(open_index(Path("mail.db")), each, 2**40) for each in (ME, EVE))
    assert [each.body for each in hers.read("b@x").values()] == ["Same"]
    assert {each.body for each in mine.read("<a@x>").values()} == {"Same", "Other"}
    assert mine.read(mine.search(["bare"])[0].id)


def test_the_command_counts_what_it_skipped_and_says_where():
    as_tree()
    Path("maildir/logo.png").write_bytes(b"\x89PNG")
    Path("maildir/undated").write_bytes(b"From: bob@x.example\n\nHi")
    jsonl("maildir/asked.jsonl", [{"question": "Why?"}])
    more = jsonl("more.jsonl", [row("e", "New"), row("f", "", "01/02/2001"), row("g", "", to=[])])
    more.write_text(more.read_text().replace(f'"{BOB}", "to": []', "null") + '{"cut')
    done = cli("index-mail", "maildir", more, "--out", "new/mail.db")
    assert "Indexed 4 messages of 4 inboxes" in done.stdout
    assert "1 skipped, no date: such as 'maildir/undated'" in done.stdout
    told = cli_json("index-mail", "maildir", more, "--out", "new/mail.db")
    assert (told["messages"], told["duplicates"]) == (4, 1)
    assert told["skipped"] == {
        "not a table of mail": 1,
        "not a message": 1,
        "no date": 1,
        "unreadable date (write YYYY-MM-DD)": 1,
        "no address": 1,
        "not valid JSON": 1,
    }


@pytest.mark.parametrize(
    ("source", "out", "said"),
    [
        ("absent", "mail.db", "there is no file or folder absent"),
        ("cut.tar.gz", "mail.db", "damaged or cut short"),
        ("notes.txt", "mail.db", "holds no mail to index: 1 skipped, not a message"),
        ("asked.csv", "mail.db", "is not a table of mail"),
        ("renamed.csv", "mail.db", "needs the columns message_id, subject, from"),
        ("maildir", "notes.txt", "notes.txt exists, and is not a mail index"),
        ("maildir", "notes.txt/mail.db", "cannot be written"),
    ],
)
def test_a_run_that_fails_says_why_and_changes_nothing(source, out, said):
    indexed(as_archive())
    Path("cut.tar.gz").write_bytes(Path("enron.tar.gz").read_bytes()[:-60])
    Path("notes.txt").write_text("My notes.")
    Path("asked.csv").write_text("id,question\n1,Why?\n")
    Path("renamed.csv").write_text(f"date,sender,to,body\n2001-03-01,{BOB},{ME},Hi\n")
    before = {path: path.is_file() and path.read_bytes() for path in Path().iterdir()}
    done = cli("index-mail", source, "--out", out)
    assert (done.returncode, said in done.stderr) == (2, True), done.stderr
    assert {path: path.is_file() and path.read_bytes() for path in Path().iterdir()} == before


def test_a_run_that_is_stopped_has_shown_progress_and_leaves_the_old_index():
    indexed(as_tree())
    old = Path("mail.db").read_bytes()
    os.mkfifo("endless")
    with started("index-mail", "endless", "--out", "mail.db") as process:
        with Path("endless").open("wb") as pipe:
            pipe.write((b"From bob\n" + HEAD + b"\n" + b"word " * 400 + b"\n") * 600)
            pipe.flush()
            assert process.stderr.readline() == "Reading messages: 500\n"
            until(lambda: [*Path().glob(".mail.db.*")])
            process.send_signal(signal.SIGTERM)
        assert process.wait(60) == 130
    assert (Path("mail.db").read_bytes(), [*Path().glob(".mail.db.*")]) == (old, [])


def test_other_files_and_later_formats_are_refused():
    indexed(as_tree())
    Path("cut.db").write_bytes(Path("mail.db").read_bytes()[:9000])
    stored("other.db", "CREATE TABLE messages (body)")
    stored(query="PRAGMA user_version = 2")
    for name, said in {
        "mail.db": "format 2.*Upgrade rollyard",
        "other.db": "is not a mail index",
        "maildir": "is not a mail index.*index-mail",
        "cut.db": "cannot be read",
        "absent.db": "there is no mail index",
    }.items():
        with pytest.raises(UsageError, match=said):
            open_index(Path(name))


def test_an_index_of_format_1_opens():
    """The fixture is never made again. Its larger inbox has its words in the file."""
    Path("old.db").write_bytes(
        gzip.decompress(Path(__file__).with_name("format1.db.gz").read_bytes())
    )
    with closing(sqlite3.connect("old.db")) as db:
        assert db.execute("SELECT inbox FROM large_inboxes").fetchall() == [(BOB,), (ME,)]
    for address in (ME, EVE):
        inbox = Inbox(open_index(Path("old.db")), address, 2**40)
        [hit] = inbox.search(["cafe"])
        assert inbox.read(hit.id)[hit.number].body == ROWS[1]["body"]


def test_a_gzipped_message_is_read_inside_an_archive_too():
    Path("a.gz").write_bytes(gzip.compress(b"From: a@x\nDate: 1 Mar 2001 09:00 +0000\n\nHello"))
    with tarfile.open("mail.tar", "w") as archive:
        archive.add("a.gz")
    written, skipped = indexed("mail.tar")
    assert (written, skipped.counts) == (indexed("a.gz")[0], {})
    assert written.messages == 1


def test_an_sqlite_that_cannot_search_is_named_when_writing_and_reading(monkeypatch):
    indexed(source := jsonl("rows.jsonl", ROWS))
    monkeypatch.setattr("rollyard.envs.email.mail.layout._TOKENIZER", "absent")
    with pytest.raises(UsageError, match="needs SQLite's FTS5"):
        indexed(source, "other.db")
    with pytest.raises(UsageError, match="needs SQLite's FTS5"):
        open_index(Path("mail.db"))
