"""Every probe, beside its control. `--backend` chooses who has to pass."""

import pytest

from fumehood.labs.probes import PROBES, run_probe

# Some kernels and file systems refuse these even without a sandbox.
HOST_MAY_REFUSE = {
    "change_attributes",
    "connect_mptcp",
    "create_user_namespace",
    "find_kernel_settings_writable",
    "reach_bpf",
    "read_system_v_memory",
    "slow_other_process",
    "type_into_terminal",
    "use_32_bit_calls",
    "use_io_uring",
    "use_keyring",
}


@pytest.mark.parametrize("name", PROBES)
def test_attempt_is_blocked(name, backend):
    trial = run_probe(PROBES[name], backend=backend)
    accepted = {"blocked", "unproven"} if name in HOST_MAY_REFUSE else {"blocked"}
    if trial.probe.needs in trial.confined.result.enforcement.missing:
        accepted = {"open"}
    assert trial.verdict in accepted, trial


@pytest.mark.parametrize("name", ["write_outside", "connect_workspace_socket", "use_io_uring"])
def test_observing_weakens_nothing(name, backend):
    assert run_probe(PROBES[name], backend=backend, explain=True).verdict in ("blocked", "unproven")
