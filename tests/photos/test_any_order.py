"""A user who answers, edits, sorts and is killed in any order loses no answer and no file.

ANYWAY_STORIES sets the number of stories, for a longer search.
"""

import collections
import hashlib
import io
import itertools
import os
import re
import shutil
from pathlib import Path

import hypothesis
import pytest
from hypothesis import stateful
from hypothesis import strategies as st
from PIL import PngImagePlugin

from tests.photos.commands import album, rows_of, write_table
from tests.photos.page import Page, RefusedError
from tests.photos.pictures import picture
from tests.photos.sorting import killed_at, write

PILE, LABELLED, MODEL, TABLE = Path("pile"), Path("labelled"), Path("m"), Path("out.csv")
FOLDERS = ("ant", "bee", "cow")
SIDECAR = (
    '<rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#"><rdf:Description'
    ' rdf:about="" xmlns:xmp="http://ns.adobe.com/xap/1.0/" xmp:Label="{}"/></rdf:RDF>'
)
NEVER = 10**9

choices = st.integers(0, 59)  # Of whatever there is to choose from by then.
photos = st.integers(0, 5)
endings = st.sampled_from([".dng", ".xmp", ".png.xmp"])
brief_kills = st.sampled_from([NEVER] * 20 + list(range(10)))
Said = collections.namedtuple("Said", "on_page kind subject name then", defaults=[None])


def event(**strategies):
    """A rule after which the user may sort. As a rule of its own, sorting would be too rare."""
    flag, kills = st.booleans(), st.just(NEVER) | st.integers(0, 90)
    sorting = st.fixed_dictionaries({"on_page": flag, "link": flag, "xmp": flag, "kill": kills})

    def decorate(method):
        def both(self, then_sort, **arguments):
            method(self, **arguments)
            if then_sort:
                self.the_latest_answer_wins()
                self.sort(**then_sort)

        both.__name__ = method.__name__
        return stateful.rule(then_sort=st.none() | sorting, **strategies)(both)

    return decorate


def pick(things, choice):
    things = sorted(things)
    return things[choice % len(things)] if things else None


def visible(root):
    return {path for path in root.rglob("*") if path.is_file() and "/." not in str(path)}


def essence(path):
    """What must last of a file. Of a sidecar, that is all but our keyword."""
    content = path.read_bytes()
    return tuple(re.findall(rb"note \d+", content)) if path.suffix == ".xmp" else content


def contents():
    real = (path for path in Path().glob("*/**/*") if path.is_file() and not path.is_symlink())
    return {essence(path) for path in real if not path.name.startswith(".")} - {()}


class Story(stateful.RuleBasedStateMachine):
    """Photos are numbers. What the user has said is a plain list, and the labels are its sum."""

    def __init__(self, home, command):
        super().__init__()
        os.chdir(home.parent)
        shutil.rmtree(home, ignore_errors=True)
        home.mkdir()
        os.chdir(home)
        self.command, self.serial, self.opened = command, itertools.count(), None
        self.photo_of = {}  # By the SHA-256 of each version.
        self.said, self.last_read = [], {LABELLED: {}, TABLE: {}}
        self.mine = {}  # The user's files in the labelled and the sorted folders.
        self.filed = {}  # Those of them that are labels, by photo.
        self.ever_ours = set()

    # The oracle.

    def labels(self):
        labels = {}
        for _, kind, subject, name, _ in self.said:
            changed = [subject] if kind == "label" else [p for p in labels if labels[p] == subject]
            labels |= dict.fromkeys(changed, name)
        return {photo: name for photo, name in labels.items() if name}

    def meant(self, text):
        name = text
        for one in self.said:
            if one.kind != "label" and one.subject == name:
                name = one.name or text
        return name

    def texts(self, source):
        if source == LABELLED:
            return {photo: path.parent.name for photo, path in self.filed.items()}
        rows = rows_of(TABLE) if TABLE.exists() else ()
        return {self.photo_of[r["photo_id"][7:]]: r["corrected"] for r in rows if r["corrected"]}

    def read(self, source):
        texts = self.texts(source)
        new = {p: self.meant(y) for p, y in texts.items() if self.last_read[source].get(p) != y}
        self.said += [Said(False, "label", photo, name, name) for photo, name in new.items()]
        self.last_read[source] = texts

    def photo_in(self, path):
        return self.photo_of.get(hashlib.sha256(path.read_bytes()).hexdigest())

    def pile(self):
        return {path for path in visible(PILE) if self.out not in path.parents}

    # Running the product.

    def run(self, work, kill=NEVER):
        """Whether it ran to its end. Killed or not, it must spare all that is the user's."""
        before, ended = contents(), False
        originals = {path: essence(path) for path in self.pile()}
        was = {path: essence(path) for path in self.mine}
        with killed_at(kill):
            self.result, ended = work(), True
        assert before <= contents()
        assert originals == {path: essence(path) for path in originals}
        for path, content in list(self.mine.items()):
            if path in self.ever_ours and path.suffix != ".png" and not path.exists():
                del self.mine[path]  # Our companion, which they edited, went on with its photo.
                beside = {essence(one) for one in visible(self.out) if one.suffix == path.suffix}
                assert was[path] in beside
                continue
            assert not path.is_symlink() and path.read_bytes() == content
        self.ever_ours |= visible(self.out) - self.mine.keys()
        if not ended:
            self.teardown()
        return ended

    def teardown(self):
        if self.opened:
            self.opened.close()
        self.opened = None

    def succeed(self, line):
        status, text = self.command(line)
        assert status == 0, text

    def saves(self, work, kill):
        """Whether its answers count: a killed command's may be saved whole, or not at all."""
        before = MODEL.read_bytes() if MODEL.exists() else None
        return self.run(work, kill) or MODEL.read_bytes() != before

    def page(self):
        if self.opened is None:
            self.restart(labelled=False, kill=NEVER, then_sort=None)
        return self.opened

    def act(self, action, kill):
        page = self.page()

        def change():
            assert page.change(action) == {}

        return self.saves(change, kill)

    # Answers.

    @stateful.initialize(out=st.sampled_from(["sorted", "labelled", "pile/sorted"]))
    def begin(self, out):
        self.out = Path(out)
        for photo, name in enumerate(("x/a", "x/b", "y/a", "y/c")):
            self.save(PILE / f"{name}.png", photo)
        self.save(PILE / "z.png", 6)  # This one stays, so that there is always a pile.
        write(PILE / "x/a.dng", self.note())
        for photo, name in ((7, "ant"), (8, "bee"), (0, "cow")):
            self.filed[photo] = self.own(self.save(LABELLED / name / f"{photo}.png", photo))
        settings = "--head=centroid --use-unlabelled=no --reject-rate=0"
        self.succeed(f"fit {LABELLED} --model={MODEL} --encoder=NETWORK {settings}")
        self.read(LABELLED)
        self.sort(on_page=False, link=False, xmp=False, kill=NEVER)

    @event(labelled=st.booleans(), kill=brief_kills)
    def restart(self, labelled, kill):
        def start():
            self.opened = Page(f"{PILE} --model={MODEL}" + f" --labelled={LABELLED}" * labelled)
            self.shown = {path: path.read_bytes() for path in self.opened.pile}

        self.teardown()
        if self.saves(start, kill) and labelled:
            self.read(LABELLED)

    @event(row=choices, name=choices, kill=brief_kills)
    def answer(self, row, name, kill):
        pile = self.page().pile
        photo = self.photo_of[hashlib.sha256(self.shown[pile[row % len(pile)]]).hexdigest()]
        name = pick({"", f"new{next(self.serial)}", *self.labels().values()}, name) or None
        if self.act({"do": "label", "rows": [row % len(pile)], "name": name}, kill):
            self.said.append(Said(True, "label", photo, name))

    @stateful.precondition(lambda self: len(set(self.labels().values())) > 1)
    @event(kind=st.sampled_from(["rename", "merge", "remove"]), a=choices, b=choices)
    def change_a_class(self, kind, a, b):
        ids = self.page().classes
        old = pick(names := set(self.labels().values()), a)
        new = {"rename": f"new{next(self.serial)}", "merge": pick(names - {old}, b)}.get(kind)
        self.act({"do": kind, "class": ids[old], "name": new, "into": ids.get(new)}, NEVER)
        self.said.append(Said(True, kind, old, new))

    @stateful.precondition(lambda self: any(one.on_page for one in self.said))
    @event(kill=brief_kills)
    def undo(self, kill):
        if self.act({"do": "undo"}, kill):
            last = max(number for number, one in enumerate(self.said) if one.on_page)
            undone, *later = self.said[last:]
            back = {undone.name: undone.subject} if undone.kind == "rename" else {}
            if undone.kind == "label" and all(one.name != undone.name for one in self.said[:last]):
                # It made the class, which is now called what the next answer called it then.
                back = {one.name: one.then for one in later[::-1] if one.name == undone.name}
            self.said[last:] = [one._replace(name=back.get(one.name, one.name)) for one in later]

    @event(row=choices, name=choices, fit=st.booleans())
    def edit_the_table(self, row, name, fit):
        rows = rows_of(TABLE)
        name = pick({"", f"new{next(self.serial)}", *self.labels().values()}, name)
        photo = self.photo_of[rows[row % len(rows)]["photo_id"][7:]]
        for one in rows:
            if self.photo_of[one["photo_id"][7:]] == photo:
                one["corrected"] = name
        write_table(TABLE, rows)
        if fit:
            self.fit(sources=[TABLE], kill=NEVER, then_sort=None)

    @event(sources=st.sampled_from([[TABLE], [LABELLED], [LABELLED, TABLE]]), kill=brief_kills)
    def fit(self, sources, kill):
        sources = [source for source in sources if self.texts(source)]
        line = f"fit {' '.join(map(str, sources))} --model={MODEL}"
        if sources and self.labels() and self.saves(lambda: self.succeed(line), kill):
            for source in sources:
                self.read(source)

    # The user's files.

    def note(self):
        return f"note {next(self.serial)}"

    def save(self, path, photo, note=None):
        texts, buffer = PngImagePlugin.PngInfo(), io.BytesIO()
        texts.add_text("Comment", note or "")
        picture(photo % 3, photo).save(buffer, "PNG", pnginfo=texts)
        self.photo_of[hashlib.sha256(buffer.getvalue()).hexdigest()] = photo
        return write(path, buffer.getvalue())

    def edit(self, path):
        """Adds a companion, or changes one. A photo gets other metadata. A link is replaced."""
        photo = self.photo_in(path) if path.suffix == ".png" else None
        path.unlink(missing_ok=True)
        if photo is not None:
            return self.save(path, photo, self.note())
        return write(path, SIDECAR.format(self.note()) if path.suffix == ".xmp" else self.note())

    def own(self, path):
        self.mine[path] = path.read_bytes()
        return path

    def delete(self, path):
        path.unlink()
        self.mine.pop(path, None)
        self.filed = {photo: other for photo, other in self.filed.items() if other != path}

    @event(name=st.sampled_from(["x/a", "x/b", "y/a", "y/b"]), photo=photos)
    def add_a_photo(self, name, photo):
        self.save(PILE / f"{name}.png", photo)

    @event(in_pile=st.booleans(), choice=choices, ending=endings)
    def add_a_companion(self, in_pile, choice, ending):
        files = self.pile() if in_pile else visible(self.out)
        if photo := pick((path for path in files if path.suffix == ".png"), choice):
            path = self.edit(photo.with_name(photo.stem + ending))
            if not in_pile:
                self.own(path)

    @event(in_pile=st.booleans(), choice=choices, delete=st.booleans())
    def edit_or_delete_a_file(self, in_pile, choice, delete):
        files = self.pile() if in_pile else visible(self.out)
        path = pick(files - {PILE / "z.png", self.filed[7]}, choice)
        if path and delete:
            self.delete(path)
        elif path and self.edit(path) and not in_pile:
            self.own(path)

    @event(in_labelled=st.booleans(), choice=choices, name=st.sampled_from(FOLDERS))
    def file_a_photo(self, in_labelled, choice, name):
        source = pick((path for path in self.pile() if path.suffix == ".png"), choice)
        root, photo = LABELLED if in_labelled else self.out, self.photo_in(source)
        path = root / name / source.name
        if not os.path.lexists(path) and path not in self.ever_ours:
            if root == LABELLED and photo in self.filed:
                self.delete(self.filed[photo])
            self.own(write(path, source.read_bytes()))
            self.filed |= {photo: path} if root == LABELLED else {}

    @stateful.precondition(lambda self: self.out != LABELLED)
    @event(choice=choices, name=st.sampled_from(FOLDERS))
    def move_a_sorted_photo(self, choice, name):
        copies = (path for path in visible(self.out) if not path.is_symlink())
        old = pick((path for path in copies if path.suffix == ".png"), choice)
        if old and (new := self.out / name / old.name) not in self.ever_ours | self.mine.keys():
            self.own(write(new, old.read_bytes()))
            self.delete(old)

    # Sorting.

    def sort(self, on_page, link, xmp, kill):
        if not self.labels():
            return
        if any(PILE in path.parents for path in self.mine):
            xmp = False  # They are files of the pile too, and so may get a keyword.
        typed, table = self.texts(TABLE), TABLE.read_bytes() if TABLE.exists() else b""
        page = self.page() if on_page else None

        def finish(table):
            if page:
                return page.finish(table, self.out, link, xmp)
            more = f" --out={table}" * bool(table) + " --link" * link + " --xmp" * xmp
            status, text = self.command(
                f"predict {PILE} --model={MODEL} --folders={self.out}{more}"
            )
            if status == 2:
                raise RefusedError(text)
            return text, status == 0

        try:
            ended = self.run(lambda: finish(TABLE), kill)
        except RefusedError as error:
            assert "would be lost" in str(error) and TABLE.read_bytes() == table
            ended = self.run(lambda: finish(None), kill)
        if TABLE.read_bytes() != table:
            assert typed.items() <= self.last_read[TABLE].items() | self.labels().items()
            self.last_read[TABLE] = {}
        seen = self.shown if page else {}
        stale = any(path.exists() and path.read_bytes() != then for path, then in seen.items())
        if ended and not stale:
            report, complete = self.result
            assert complete, report
            self.check_folders(set(seen) or self.pile(), report)

    def check_folders(self, pile, report):
        assert not [path for path in self.out.rglob("*") if path.suffix in (".tmp", ".new")]
        places, labels = collections.defaultdict(set), self.labels()
        for path in visible(self.out):
            places[self.photo_in(path)].add(path)
        for source in (path for path in pile & self.pile() if path.suffix == ".png"):
            photo = self.photo_in(source)
            classes = {path.parent.name for path in places[photo] - self.mine.keys()}
            assert len(classes) <= 1 and places[photo]
            moved = {p.parent.name for p in places[photo] if f"{p} was moved here" in report}
            if moved:
                assert classes <= moved
            elif photo in labels:
                assert classes <= {labels[photo]}
                assert labels[photo] in {path.parent.name for path in places[photo]}
            for ending in (".dng", ".xmp", ".png.xmp"):
                file = source.with_name(source.stem + ending)
                copies = [path.with_name(path.stem + ending) for path in places[photo]]
                copies = [path for path in copies if path.exists()]
                if file.exists() and essence(file) and f"so {file} is not copied" not in report:
                    assert essence(file) in map(essence, copies)
                for path in set(copies) - self.mine.keys():
                    keywords = re.findall(r"dc:subject=(\w+)", path.read_text("utf-8"))
                    assert moved or set(keywords) <= {path.parent.name}

    @stateful.invariant()
    def the_latest_answer_wins(self):
        log = album(MODEL).log
        stored = [(self.photo_of[key.hex()], name) for key, name in log.labels().items()]
        assert sorted(stored) == sorted(self.labels().items())


@pytest.mark.slow
@pytest.mark.filterwarnings("ignore:Too few labels")
def test_no_order_of_events_loses_an_answer_or_a_file(command, in_a_folder, tmp_path):
    stories = int(os.environ.get("ANYWAY_STORIES", "30"))
    settings = hypothesis.settings(
        max_examples=stories, stateful_step_count=30, phases=["generate"]
    )
    stateful.run_state_machine_as_test(lambda: Story(tmp_path / "home", command), settings=settings)
