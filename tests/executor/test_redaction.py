import base64
import copy
import json
import random
import re
import string
import urllib.parse

import pytest
from hypothesis import given
from hypothesis import strategies as st

from fumehood.executor.recording.redaction import LOOKAHEAD, Redactor

KNOWN = 'dummy "välue"/' + "+?>~" * 3
VALUE = "dummy" + "42" * 3
FILLER = "Dummy0" * 6
MARKER = "[REDACTED]"
BEGIN, END = (f"-----{edge} RSA PRIVATE" + " KEY-----" for edge in ("BEGIN", "END"))
KEY_LINES = [FILLER + FILLER[:28]] * 3 + ["RHVtbXk="]
PRIVATE_KEY = "\n".join([BEGIN, *KEY_LINES, END])
KEYS = {
    "api_key": "sk-" + "proj-" + FILLER,
    "aws_key": "AKIA" + "DUMMY000" * 2,
    "github_token": "ghp_" + FILLER,
    "gitlab_token": "glpat-" + FILLER,
    "google_key": "AIza" + FILLER,
    "huggingface_token": "hf_" + FILLER,
    "jwt": ".".join(["eyJ" + FILLER] * 2 + [FILLER]),
    "npm_token": "npm_" + FILLER,
    "private_key": PRIVATE_KEY,
    "pypi_token": "pypi-Ag" + FILLER,
    "slack_token": "xoxb-" + FILLER,
    "stripe_key": "sk_live_" + FILLER,
}
redactor = Redactor([KNOWN])
both_modes = pytest.mark.parametrize("strict", [False, True])


@pytest.mark.parametrize(
    "spell",
    [
        str,
        lambda value: json.dumps(value)[1:-1],
        lambda value: json.dumps(value, ensure_ascii=False)[1:-1],
        urllib.parse.quote,
        urllib.parse.quote_plus,
        lambda value: base64.b64encode(value.encode()).decode(),
    ],
)
def test_a_known_value_is_hidden_in_each_spelling(spell):
    assert redactor.text(f"a{spell(KNOWN)}b") == f"a{MARKER}b"


@pytest.mark.parametrize("encode", [base64.b64encode, base64.urlsafe_b64encode])
@pytest.mark.parametrize("before", ["", "u", "u:"])
def test_a_known_value_is_hidden_inside_longer_base64(encode, before):
    redacted = redactor.text(encode(f"{before}{KNOWN}\n".encode()).decode())
    assert len(redacted.replace(MARKER, "")) <= 8


def test_overlapping_values_leave_nothing_and_blank_ones_are_ignored():
    assert Redactor(["abcdef", "defghi", "", " "]).text("x abcdefghi") == f"x {MARKER}"


def test_a_forged_marker_shelters_nothing():
    assert "dummy" not in Redactor(["dummy"]).text("[REDACTED:dummy]")


def test_lone_surrogates_and_letters_that_grow_in_lower_case():
    text = f"İİ\ud800 password={VALUE} dummy\udcff dummy\ud800"
    redacted = Redactor(["dummy\udcff", "dummy\ud800"]).text(text)
    assert redacted == f"İİ\ud800 password={MARKER} {MARKER} {MARKER}"


@pytest.mark.parametrize("kind", KEYS)
@pytest.mark.parametrize("before", ["", "got ", "\\n", "\x1b[31m"])
def test_key_formats(kind, before):
    assert redactor.text(f"{before}{KEYS[kind]} ok") == f"{before}[REDACTED:{kind}] ok"


@both_modes
@pytest.mark.parametrize(
    ("template", "kind"),
    [
        ("postgres://app:@@@db/main", ":password"),
        ("redis://:@@@db", ":password"),
        ("curl -u app:@@ localhost", ":password"),
        ("Authorization: Bearer @@\nAccept: */*", ":authorization"),
        ('{"authorization": "Basic @@"}', ":authorization"),
        ("Authorization: @@", ""),
        ("X-Api-Key: @@", ""),
        ("export DB_PASSWORD=@@; ls", ""),
        ("SERVICE_KEY=@@", ""),
        ("GITHUB_PAT=@@", ""),
        ("aws_secret_access_key = @@", ""),
        ('{"clientSecret": "@@", "id": 1}', ""),
        (r"{\"password\": \"@@\"}", ""),
        ("db:\n  password: @@\n  port: 1", ""),
        ("api_key = '@@'", ""),
        ('password = """@@"""', ""),
        ('os.environ["API_TOKEN"] = "@@"', ""),
        ("login --password @@ --verbose", ""),
        ("login --api-key=@@", ""),
        ("/v1?access_token=@@&page=2", ""),
        ("connect(token=make(password=@@))", ""),
    ],
)
def test_only_the_credential_goes(template, kind, strict):
    redacted = redactor.text(template.replace("@@", VALUE, 1), strict=strict)
    assert redacted == template.replace("@@", f"[REDACTED{kind}]", 1)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (r'password = "two \" words" ok', f'password = "{MARKER}" ok'),
        ("password: dummyword\n", f"password: {MARKER}\n"),
        ("PASSWORD=du(m&m,y", f"PASSWORD={MARKER}"),
        ('password="假的密码"', f'password="{MARKER}"'),
        ("ftp://me:du@mmy@host", "ftp://me:[REDACTED:password]@host"),
    ],
)
def test_awkward_passwords(text, expected):
    assert redactor.text(text) == expected


@both_modes
@pytest.mark.parametrize(
    "text",
    [
        "max_tokens=4096 password_file=/run/pw sort_key=name",
        'password = getpass("Password: ")',
        "user_pass = '%s:%s'; name_pat = '[a-z][a-z0-9]*'",
        'print("token: " + token + "!")',
        'if password == "": token = None',
        "PASSWORD=$DB_PASSWORD TOKEN=${TOKEN} --password PASSWORD",
        "https://{user}:{password}@host http://localhost:8000/a@b",
        "task-list-with-a-rather-long-name " + "0a1b" * 16,
        f'HEADER = "{BEGIN}"\nFOOTER = "{END}"',
    ],
)
def test_ordinary_text_is_left_alone(text, strict):
    assert redactor.text(text, strict=strict) == text


@pytest.mark.parametrize(
    "text",
    [
        "login(password=password)",
        "token = 'comma'",
        f"next_page_token={VALUE}",
        f"Cookie: id={VALUE}",
    ],
)
def test_doubtful_text_is_hidden_only_from_the_log(text):
    assert redactor.text(text) == text
    assert "[REDACTED" in redactor.text(text, strict=True)


CODE = r"""
app.config.update(SECRET_KEY=load_key(path), API_TOKEN=settings.api_token, DB_PASSWORD=password)
SECRET_KEY=os.environ["SECRET_KEY"]
SECRET_KEY=secrets.token_hex(32)
SECRET_KEY=base.PREFIX + suffix
password = cfg.Option(  # continued below
password = args[1]
login(token=user1_token, password=new_password1)
password: SecretStr | None = None
const password = request.body?.password ?? options!.password;
const TOKEN=process.env.TOKEN;
{ secret: Uint8Array, password: string, apiKey: !!config.key }
password: boolean
const password = url.match(/:(\S+)@/)[1];
token: "https://login.example.test/oauth2/v2.0/token",
password: "Enter your password.",
pub password: Option<String>,
let token = CString::new(raw)?; let secret = &self.keys[index]; password: &'a str,
secret := types.Secret{
SECRET_KEY=settings.SECRET_KEY
long CLASS_PRIVATE_KEY = 0x00000003L; eq_token: Token![=](span),
let open = |secret: &SessionKey| { /* password: user-supplied text */ };
Config { password: self.0.clone(), master_secret: PayloadU8, }
{email:!0,password:!0,range:!0,accessToken:[],refreshToken:[]};const DATA_API_KEY=".data-api";
char *passwd = entry->pw_passwd; password = *pointer; password = (char*)buffer;
static final String SESSION_KEY = "http2.client.session", FIELD_PASSWORD = "password";
var password: String?
def rotate(secret = @secret, password: Vault::Item.new(name), token: :missing_or_wrong_token)
password = "#{prefix}#{pepper}"
$password = $this->password; $secret = $_POST['secret'];
DB_PASSWORD=$1 API_TOKEN="$2" SECRET=$dbSecret USE_PASSWORD=1 PRIVATE_KEY=~/.ssh/deploy
WEAK_PASSWORD: 'INVALID_PASSWORD', api_key: "your-api-key"
Give --password or a URL such as ftp://user:password@host, and sk-ssh-ed25519-cert-v01.
"""


@pytest.mark.parametrize("line", CODE.strip().splitlines())
def test_source_code_is_left_alone(line):
    assert redactor.text(f"{line}\n") == f"{line}\n"


@both_modes
@pytest.mark.parametrize(
    ("template", "value"),
    [
        *(("DB_PASSWORD=@@\n", each) for each in ("dummy.plum.tree", "Dummy(2024)!", "$2b$12$aB")),
        *(("password: @@\n", each) for each in ("Dummy2024?", "dU3.mY9x", "d(9U$m)y7", "@dummy2")),
        *(('password = "@@"', each) for each in ("dummy_secret", ",dU3#my", "load_key(path)")),
        ("DB_PASSWORD=@@\n", "Dummy(2024)x"),
        ("DB_PASSWORD=@@)\n", "Dummy(2024"),
        ("Server=db;Password=@@;Port=1", "dummy"),
        ('password: str = "@@"', "dummy"),
        ('var password string = "@@"', "dummy"),
        ('const API_TOKEN: &str = "@@";', VALUE),
        ('token = "@@"', f"https://hooks.example.test/{FILLER}"),
        ("API_TOKEN=@@", "dummy-walnut-lantern-quince"),
    ],
)
def test_a_secret_that_resembles_code_is_hidden(template, value, strict):
    assert redactor.text(template.replace("@@", value), strict=strict) == template.replace(
        "@@", MARKER
    )


@pytest.mark.parametrize("template", ["PASSWORD={}\n", "password: {}\n", "password = '{}'\n"])
def test_few_random_passwords_pass_for_code(template):
    chance, alphabet = random.Random(0), string.ascii_letters + string.digits + "!$&()*,-.:<>?@[]"
    passwords = ["".join(chance.choices(alphabet, k=16)) for _ in range(500)]
    missed = [each for each in passwords if each[4:12] in redactor.text(template.format(each))]
    assert len(missed) < 15, missed


@pytest.mark.parametrize("newline", ["\n", "\r\n", "\\n", "\n     2\t", '"\n    "'])
@pytest.mark.parametrize("lines", [[*KEY_LINES[:3]], [*KEY_LINES[:3], END]])
def test_private_keys_however_printed(newline, lines):
    redacted = redactor.text(newline.join([BEGIN, *lines]))
    assert "Dummy" not in redacted
    assert redacted.startswith("[REDACTED:private_key]")


def test_an_unterminated_private_key_spares_what_follows():
    text = "\n".join([BEGIN, *KEY_LINES, "3 tests passed"])
    assert redactor.text(text) == "[REDACTED:private_key]\n3 tests passed"


@pytest.mark.parametrize(
    ("before", "secret", "after"),
    [("a ", each, " b") for each in (KNOWN, *KEYS.values())]
    + [("ftp://me:", VALUE, "@host"), ("token='", VALUE, "' b")],
)
def test_no_cut_leaves_part_of_a_secret(before, secret, after):
    text = before + secret + after
    marker = redactor.text(text).removeprefix(before).removesuffix(after)
    assert marker.startswith("[REDACTED")
    for length in range(len(secret) + 1):
        expected = before + marker if length else before
        assert redactor.text(text, keep=len(before) + length) == expected


@pytest.mark.parametrize("keep", [3, 1000])
def test_a_known_value_longer_than_the_lookahead(keep):
    secret = " ".join(map(str, range(LOOKAHEAD)))
    text = f"a {secret}"[: keep + LOOKAHEAD]
    assert Redactor([secret]).text(text, keep=keep) == f"a {MARKER}"


FRAGMENTS = [KNOWN, VALUE, MARKER, BEGIN, END, *KEYS.values(), *"=:\"' \n@\\]", "\ud800"]
FRAGMENTS += ["password", "TOKEN", "--secret", "://", "Authorization: Bearer ", "Cookie: a"]
texts = st.lists(st.sampled_from(FRAGMENTS), max_size=12).map("".join)


@given(texts, st.booleans(), st.none() | st.integers(0, 200))
def test_redacting_twice_changes_nothing(text, strict, keep):
    once = redactor.text(text, strict=strict, keep=keep)
    assert KNOWN not in once
    assert redactor.text(once, strict=strict) == once


@given(st.recursive(texts, lambda inner: st.lists(inner) | st.dictionaries(texts, inner)))
def test_redacting_json_twice_changes_nothing(value):
    once = redactor.json(value, strict=True)
    assert redactor.json(once, strict=True) == once


def test_a_value_that_occurs_in_the_marker_does_not_grow_it():
    assert Redactor(["DACT"]).text("a DACT") == f"a {MARKER}"


@both_modes
def test_json_is_copied_with_strings_keys_and_credentials_redacted(strict):
    plain = {"max_tokens": 5, "idempotency_key": FILLER, "has_password": True, "secret": None}
    value = {"argv": ["x", "--token", VALUE, KNOWN], KNOWN: {"Password": 1234}, **plain}
    original = copy.deepcopy(value)
    assert redactor.json(value, strict=strict) == {
        "argv": ["x", "--token", MARKER, MARKER],
        MARKER: {"Password": MARKER},
        **plain,
    }
    assert value == original


def test_only_the_log_loses_everything_under_a_credential_name():
    value = {"password": {"type": "string"}}
    assert redactor.json(value) == value
    assert redactor.json(value, strict=True) == {"password": {"type": MARKER}}


def test_keys_redacted_alike_stay_apart():
    redacted = Redactor(["one", "two"]).json({"one": 1, "two": 2, MARKER: 3})
    assert list(redacted.values()) == [1, 2, 3]


def test_a_known_value_returned_as_a_number():
    assert Redactor(["12345678"]).json([12345678, 1]) == [MARKER, 1]


def test_nesting_past_the_recursion_limit():
    value = KNOWN
    for _ in range(5000):
        value = [value]
    assert json.dumps(redactor.json(value)).strip("[]") == f'"{MARKER}"'


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    "sentence",
    [
        *(
            "密码：{}",
            "数据库密碼 = {}。好",
            "口令是{}，请保存",
            "API密钥为：{}请保存",
            "**令牌**: {}",
        ),
        *("密码：“{}”", '"私钥": "{}"', "password：{}", "token＝{}", "password：「{}」好"),
        *("password={}，请在5点前提交。", "（api_key={}）很重要", "password={}请保存"),
        *("curl -u app:{}，然后重试", "Authorization：Bearer {}。"),
    ],
)
def test_chinese_labels_and_punctuation(sentence, strict):
    redacted = Redactor([]).text(sentence.format("Dummy7pass9word"), strict=strict)
    assert re.sub(r"\[REDACTED[:\w]*\]", "{}", redacted) == sentence


def test_chinese_key_names_a_secret_and_chinese_prose_does_not():
    assert Redactor([]).json({"数据库密码": "walnut"}) == {"数据库密码": "[REDACTED]"}
    for prose in ("密码：请联系管理员", "密码是8位数字", "忘记密码？请重置"):
        assert Redactor([]).text(prose) == prose
