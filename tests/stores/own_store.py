"""A user's own store, with only the five methods that the first release asked for."""

from collections import defaultdict
from contextlib import contextmanager

from statemachine_agent.stores import RunBusy, Store


class FiveMethods(Store):
    def __init__(self):
        self.claimed, self.records, self.logs = set(), defaultdict(dict), defaultdict(dict)

    @contextmanager
    def claim(self, record):
        if record in self.claimed:
            raise RunBusy(record)
        self.claimed.add(record)
        try:
            yield
        finally:
            self.claimed.remove(record)

    def write(self, record, fields, entries):
        self.records[record] |= fields
        for log, position, value in entries:
            self.logs[record, log][position] = value

    def fields(self, record):
        return dict(self.records.get(record, {}))

    def entries(self, record, log, start):
        return [value for place, value in sorted(self.logs[record, log].items()) if place >= start]

    def find(self, field):
        return {name: fields[field] for name, fields in self.records.items() if field in fields}
