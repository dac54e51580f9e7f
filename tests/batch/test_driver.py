"""What the driver promises about the log, and about how far it reads ahead."""

import contextlib
import itertools
import threading

import pytest

from fumehood import SandboxError, run_batch
from fumehood.executor.batch.backlog import FULL, Backlog
from fumehood.executor.batch.node import BatchNode
from support import eventually


def test_no_job_runs_if_its_intent_cannot_reach_the_disk(batch, monkeypatch):
    ran, run = [], BatchNode.run
    monkeypatch.setattr(BatchNode, "run", lambda *given: ran.append(given) or run(*given))
    jobs = [{"id": 1, "argv": ["true"]}]
    batch(jobs)
    assert len(ran) == 1

    def fail(_):
        raise OSError(5, "Input/output error")

    monkeypatch.setattr("fumehood.audit.syncing._sync", fail)
    with pytest.raises(SandboxError, match="nothing ran"):
        batch(jobs)
    assert len(ran) == 1


def test_a_result_that_the_log_lacks_says_so(batch, log, monkeypatch):
    run = BatchNode.run

    def run_and_spoil_the_log(*given):
        log.rename(log.with_name("moved"))
        log.mkdir()
        return run(*given)

    monkeypatch.setattr(BatchNode, "run", run_and_spoil_the_log)
    [result] = batch([{"id": 1, "argv": ["echo", "a"]}])
    assert (result.stdout, [each.code for each in result.warnings]) == ("a\n", ["not_logged"])


def test_the_next_job_may_depend_on_the_last_result(log):
    answered = threading.Event()

    def jobs():
        yield {"id": 1, "argv": ["true"]}
        assert answered.wait(60)
        yield {"id": 2, "argv": ["true"]}
        raise KeyError("of the input")

    results = run_batch(jobs(), audit=log)
    assert next(results).id == 1
    answered.set()
    assert next(results).id == 2
    with pytest.raises(KeyError, match="of the input"):
        next(results)


class Item:
    def __init__(self, weight):
        self.weight = weight


def test_each_item_is_finished_once_and_no_group_is_too_heavy():
    weights, given_back = [], set()

    def work(group):
        weights.append(sum(item.weight for item in group))
        for item in group[::2]:
            backlog.finish([item])
        for item in group[1::2]:
            given_back.add(item)
            backlog.put_back(item)

    items = [Item(1 + number * 7 % FULL // 4) for number in range(500)]
    backlog = Backlog(work, 3)
    with contextlib.closing(backlog):
        assert sorted(map(id, backlog.run(items))) == sorted(map(id, items))
    assert given_back
    assert max(weights) <= FULL


def test_an_endless_input_is_read_only_a_little_ahead():
    done, numbers = [], itertools.count()
    backlog = Backlog(lambda group: backlog.finish(group) or done.extend(group), 2)
    with contextlib.closing(backlog):
        finished = backlog.run(Item(FULL) for _ in numbers)
        next(finished)
        eventually(lambda: len(done) == 5)
    assert next(numbers) <= 6
