from dataclasses import field, replace

from fumehood.profiles.values import Value


class Login(Value):
    name: str
    password: str = field(default="", repr=False)


class Other(Value):
    name: str
    password: str = ""


def test_values_compare_by_type_and_fields():
    login = Login("a", "dummy")
    assert {login, Login("a", "dummy"), replace(login)} == {login}
    assert login not in (Login("a"), Other("a", "dummy"), replace(login, name="b"))


def test_a_field_that_is_not_for_showing_is_left_out():
    assert repr(Login("a", "dummy")) == "Login(name='a')"
