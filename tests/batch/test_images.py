import pytest
from archives import docker_save, file, system, tar

from fumehood import ConfigurationError
from support import cli, codes, json_lines, write

pytestmark = pytest.mark.bubblewrap("an image needs an overlay")


def sh(id, script, **more):
    return {"id": id, "argv": ["sh", "-c", script], **more}


@pytest.fixture
def image(tmp_path):
    def save(name, text):
        layer = tar(*system(), file("name", text), file("app/own", "own "), file("app/both"))
        path = tmp_path / name
        path.write_bytes(tar(*docker_save(layer, Env=["A=image"], WorkingDir="/app")))
        return str(path)

    return save


def test_cases_start_from_the_whole_file_system_and_no_job_sees_another(batch, image):
    one, two = image("one.tar", "one "), image("two.tar", "two ")
    look = 'cat /name /tmp/built own both -; echo "$A $PWD"'
    cases = [sh(1, "rm /name own; echo >/tmp/built"), sh(2, look, stdin="typed ")]
    build = sh(1, "printf 'built ' >/tmp/built", image=one, files={"both": "job "}, cases=cases)
    jobs = [build, sh(2, look, image=one, env={"A": "job"}), sh(3, look, image=two)]
    built, next_one, other, plain = batch([*jobs, sh(4, "test ! -e /name")], workers=1)
    assert [each.status for each in (built, *built.cases, plain)] == ["executed"] * 4
    assert built.cases[1].stdout == "one built own job typed image /app\n"
    assert (next_one.stdout, other.stdout) == ("one own job /app\n", "two own image /app\n")
    assert len({built.image, other.image, plain.image}) == 3


def test_an_unusable_image_rejects_its_jobs_or_if_it_is_the_policys_the_batch(batch, tmp_path):
    broken = str(write(tmp_path / "broken.tar", "words"))
    bad, good = batch([sh(1, "true", image=broken), sh(2, "true")])
    assert (codes(bad), good.status) == (["invalid_image"], "executed")
    assert "damaged" in bad.findings[0].message
    with pytest.raises(ConfigurationError, match="damaged"):
        batch([sh(1, "true")], policy={"sandbox": {"image": broken}})


def test_a_job_runs_again_when_its_image_changes(image, jobs_file, tmp_path):
    def run(text):
        words = "--image", image("one.tar", text), "--workdir", "/src", "--output", tmp_path / "out"
        assert cli("batch", jobs_file(sh(1, "cat /name; pwd")), *words).returncode == 0
        [row] = json_lines((tmp_path / "out").read_text())
        return row["stdout"], row["call_id"]

    first = run("one ")
    assert (first[0], run("one ")) == ("one /src\n", first)
    assert run("two ")[0] == "two /src\n"
