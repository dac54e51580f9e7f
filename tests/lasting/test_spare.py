"""The process that an idle lasting sandbox forks for its next call."""

from support import eventually, line, output, servers


def spare(workspace):
    (first_process,) = servers(workspace)
    eventually(first_process.children)
    (process,) = first_process.children()
    return process


def test_the_next_call_becomes_it_and_sees_no_other(hood, workspace):
    output(line(hood, "true"))
    waiting = spare(workspace)
    with open(f"/proc/{waiting.pid}/status") as status:
        (inside,) = (each.split()[-1] for each in status if each.startswith("NSpid:"))
    assert output(line(hood, "echo $$ /proc/[0-9]*")) == f"{inside} /proc/1 /proc/{inside}\n"


def test_there_is_none_for_a_call_or_its_job_to_see(hood, workspace):
    look = "echo $BASHPID /proc/[0-9]*"
    pid, *seen = output(line(hood, f"sleep 0.1; {look}")).split()
    assert seen == ["/proc/1", f"/proc/{pid}"]
    output(line(hood, f"(until [ -e go ]; do sleep 0.05; done; {look} >a; mv a seen) &"))
    (workspace / "go").touch()
    eventually((workspace / "seen").exists)
    pid, *seen = (workspace / "seen").read_text().split()
    assert seen == ["/proc/1", f"/proc/{pid}"]


def test_it_has_the_limits_and_descriptors_of_a_process_forked_for_the_call(hood, workspace):
    facts = "ulimit -c -f -t; grep -E '^(Cap|Sig[BI]|Seccomp|NoNew)' /proc/self/status; "
    facts += "cat /proc/self/cgroup; ls /proc/self/fd"
    first = output(line(hood, facts))
    spare(workspace)
    assert output(line(hood, facts)) == first


def test_no_call_is_lost_with_it(hood, workspace):
    output(line(hood, "echo kept >/tmp/a"))
    (waiting := spare(workspace)).kill()
    eventually(lambda: not waiting.is_running())
    assert output(line(hood, "cat /tmp/a")) == "kept\n"
