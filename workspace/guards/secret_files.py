"""The files that are hidden by default, because their names mark them as stores of secrets."""

import re

from fumehood.workspace.guards.names import NameTable, is_in_installed_package
from fumehood.workspace.paths.spelling import fold

_ALWAYS = """
    .env .env.* *.env .dev.vars .secrets secrets.json secrets.toml secrets.yaml secrets.yml
    .netrc _netrc .git-credentials .pypirc .pgpass .my.cnf .htpasswd .vault-token
    .cargo/credentials .cargo/credentials.toml .gem/credentials gh/hosts.yml rclone.conf
    .ssh/ .gnupg/ id_dsa id_ecdsa id_ecdsa_sk id_ed25519 id_ed25519_sk id_rsa
    *.key *.p12 *.pfx *.ppk *.jks *.keystore *.kdbx *.keytab
    .aws/credentials .boto .s3cfg .dockercfg .docker/config.json .kube/config kubeconfig
    credentials.json .credentials.json application_default_credentials.json client_secret.json
    service-account.json service_account.json serviceaccountkey.json
    *.tfstate *.tfstate.backup .terraformrc credentials.tfrc.json
    .bash_history .zsh_history .psql_history .mysql_history
"""
# These mostly hold settings or certificates that ordinary work needs.
_IF_THEY_HOLD_ONE = """
    .npmrc .yarnrc .yarnrc.yml .envrc pip.conf pip.ini gradle.properties nuget.config auth.json
    *.tfvars *.pem
"""
_TEMPLATES = (
    *(".env.example", ".env.sample", ".env.template"),
    *("example.env", "sample.env", "template.env"),
)
# A private key, a login in a URL, or a credential's name with a value that is not a variable.
_SECRET = (
    rb"(?i)PRIVATE KEY-----|://[^\s/:]{0,256}:[^\s/@$]{1,2048}@"
    rb"""|(?:token|password|secret|_auth|authident|[_.]key|apikey)"""
    rb"""["']?(?: value)?[ \t]{0,32}[=:][ \t]{0,32}["']?[^\s"'$=]"""
)
_NAMES, _CONDITIONAL = NameTable(_ALWAYS + _IF_THEY_HOLD_ONE), NameTable(_IF_THEY_HOLD_ONE)


def has_secret_name(relative: str, *, is_folder: bool) -> bool:
    # With the slash only `folder/` entries match: a folder named .env is a virtual environment.
    path = fold(relative) + ("/" if is_folder else "")
    if not _NAMES.lists(path) or path.endswith(_TEMPLATES):
        return False
    return path.rpartition("/")[2].startswith(".env") or not is_in_installed_package(path)


def holds_secret(relative: str, content: bytes) -> bool:
    """Whether a file with a secret's name really holds one."""
    return not _CONDITIONAL.lists(fold(relative)) or re.search(_SECRET, content) is not None
