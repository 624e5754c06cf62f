"""What the digest of a function in a lock file depends on."""

import importlib.util
import itertools
import os
import sys
from contextlib import contextmanager

import pytest

from statemachine_agent.policy.lock import first_digest
from statemachine_agent.policy.lock.digest import Digests

SOURCE = '''
LIMIT = 100
def cap():
    return LIMIT
def rule(euros: int, slack: int = 0) -> bool:
    """Small."""
    return euros <= cap() + slack and f"{euros}" != ""
'''
_numbers = itertools.count()


@contextmanager
def rule_in(source, folder):
    (file := folder / f"rules{next(_numbers)}.py").write_text(source)
    spec = importlib.util.spec_from_file_location(file.stem, file)
    module = importlib.util.module_from_spec(spec)
    sys.modules[file.stem] = module
    try:
        spec.loader.exec_module(module)
        yield module.rule
    finally:
        del sys.modules[file.stem]


def digest_of(source, folder):
    with rule_in(source, folder) as rule:
        return Digests(folder, repr).identity(rule).rpartition("@")[2]


@pytest.mark.parametrize(
    ("old", "new", "is_same"),
    [
        ("<= cap()", "< cap()", False),
        ("100", "1000", False),
        ("return LIMIT", "return LIMIT * 2", False),
        ("int = 0", "int = 9", False),
        ("    return euros", "    # A comment.\n\n    return  euros", True),
        ("Small.", "It must be small.", True),
        ("LIMIT = 100", "OTHER = 1\nLIMIT = 100", True),
    ],
)
def test_a_digest_follows_what_a_function_does(tmp_path, old, new, is_same):
    assert (digest_of(SOURCE.replace(old, new), tmp_path) == digest_of(SOURCE, tmp_path)) is is_same


def test_a_digest_is_the_same_on_every_version_of_python(tmp_path):
    assert digest_of(SOURCE, tmp_path) == "99561b0776a9"
    with rule_in(SOURCE, tmp_path) as rule:
        assert first_digest.digest(rule) == "8e02cae4e78d"


@pytest.mark.parametrize(
    "source",
    [
        "class L:\n    MOST = 100\ndef rule(n): return n < L.MOST",
        "import enum\nclass L(enum.IntEnum):\n    MOST = 100\ndef rule(n): return n < L.MOST",
        "class L:\n    def __init__(s, n): s.most = n\nl = L(100)\ndef rule(n): return n < l.most",
        "class O:\n    def is_small(s): return s.n < 100\ndef rule(o: O): return o.is_small()",
        "import re\nrule = re.compile('100').search",
        "def one(n): return n < 100\nALL = [one]\ndef rule(n): return all(f(n) for f in ALL)",
        *(
            f"{setting}\ndef fits(n, s): return n < {most}\ndef rule(n): return fits(n, S)"
            for setting, most in [
                ("import types\nS = types.SimpleNamespace(most=100)", "s.most"),
                ("import argparse\nS = argparse.Namespace(most=100)", "s.most"),
                ("import dataclasses as d\n@d.dataclass\nclass C: most: int\nS = C(100)", "s.most"),
                ("import attrs\n@attrs.frozen\nclass C: most: int = 100\nS = C()", "s.most"),
                (
                    "import pydantic\nclass C(pydantic.BaseModel): most: int\nS = C(most=100)",
                    "s.most",
                ),
                ("import typing\nclass C(typing.NamedTuple): most: int\nS = C(100)", "s.most"),
                ("class C:\n  @property\n  def most(s): return 100\nS = C()", "s.most"),
                ("class B: most = 100\nclass S(B): pass", "s.most"),
                ("S = {'limits': [{'most': 100}]}", "s['limits'][0]['most']"),
                ("import collections\nS = collections.defaultdict(lambda: 100)", "s['most']"),
                ("import decimal\nS = decimal.Decimal('100.5')", "s"),
                ("import datetime\nS = datetime.timedelta(days=100)", "s.days"),
                ("import functools\nS = functools.partial(min, 100)", "s(n)"),
                ("import functools\n@functools.cache\ndef S(): return 100", "s()"),
                ("def make(m): return lambda: m\nS = make(100)", "s()"),
                ("def S(): pass\nS.most = 100", "s.most"),
            ]
        ),
        "class R:\n    def __call__(s, n, *, most=100): return n < most\nrule = R()",
        "import functools, operator\nrule = functools.partial(operator.gt, 100)",
    ],
)
def test_a_digest_sees_a_constant_wherever_its_module_keeps_it(tmp_path, source):
    assert digest_of(source, tmp_path) == digest_of(source, tmp_path)
    assert digest_of(source, tmp_path) != digest_of(source.replace("100", "900"), tmp_path)


def test_the_order_of_a_table_counts(tmp_path):
    source = "T = {%s}\ndef rule(n): return next(v for least, v in T.items() if n >= least)"
    one, other = "100: False, 0: True", "0: True, 100: False"
    assert digest_of(source % one, tmp_path) != digest_of(source % other, tmp_path)


def test_the_same_code_has_the_same_digest_in_another_checkout(tmp_path):
    source = "import pathlib\nROOT = pathlib.Path(__file__).parent\ndef rule(p): return ROOT in p"
    (one := tmp_path / "one").mkdir(), (other := tmp_path / "deep" / "other").mkdir(parents=True)
    assert digest_of(source, one) == digest_of(source, other)
    assert digest_of(source, one) != digest_of(source.replace(".parent", ".parent.parent"), one)


def test_a_function_of_os_path_is_known_by_its_name(tmp_path):
    digests = Digests(tmp_path, repr)
    assert digests.identity(os.path.normpath) == "normpath@12543b162753"
    assert digests.identity(os.path.normpath) != digests.identity(os.path.basename)


@pytest.mark.parametrize(
    ("source", "named"),
    [
        ("import os\ndef rule(n): return n < int(os.environ['MOST'])", "os.environ"),
        ("def rule(n): return n < int(open('most').read())", "open"),
        ("import pathlib\ndef rule(n): return pathlib.Path('on').read_text()", "what .read_text()"),
        ("import sqlite3\ndef rule(n): return sqlite3.connect('db')", "what sqlite3.connect()"),
        ("from configparser import ConfigParser as C\ndef rule(n): return C()", "what C()"),
        (
            "import queue\nQ = queue.SimpleQueue()\ndef rule(n): return n < Q.get()",
            "Q (of the type",
        ),
    ],
)
def test_what_a_digest_cannot_see_into_is_named(tmp_path, source, named):
    digests = Digests(tmp_path, repr)
    with rule_in(source, tmp_path) as rule:
        digests.identity(rule)
    assert any(each.startswith(f"rule reads {named}") for each in digests.unseen)
