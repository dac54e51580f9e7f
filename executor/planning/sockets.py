"""Gives a call the host's unix sockets that the policy grants."""

from dataclasses import replace

from fumehood.executor.call import Call
from fumehood.executor.planning.host_paths import HostPaths, is_socket
from fumehood.executor.policy.sockets import danger_of
from fumehood.executor.result import Alert
from fumehood.profiles.profile import Profile


def with_sockets(profile: Profile, host: HostPaths, call: Call) -> Profile:
    """A socket whose server has stopped is left out, so that other work can go on."""
    if not call.sockets:
        return profile
    paths, links, env, alerts = [], dict(profile.links), dict(profile.env), []
    for each in host.sockets:
        links.update(each.links)
        env = {**each.variables, **env}
        if not is_socket(each.path):
            message = f"The socket {each.entry} is gone, so this call cannot connect to it."
            alerts.append(Alert("socket_missing", each.path, message))
            continue
        paths.append(each.path)
        if danger := danger_of(each.entry, each.path):
            alerts.append(Alert("socket_opens_host", each.path, danger))
    call.warn(*(alert for alert in alerts if alert not in call.result.warnings))
    granted = tuple(dict.fromkeys(paths))
    return replace(profile, granted_sockets=granted, links=tuple(sorted(links.items())), env=env)
