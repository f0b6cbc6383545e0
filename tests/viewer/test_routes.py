import io
from dataclasses import replace

import httpx
import pytest
from PIL import Image

from rollyard import compare, evaluate
from rollyard.viewer.summaries import FIRST_LOOK
from tests.support import Dice, cli, until
from tests.viewer.viewing import Lamp


def settled(viewer, path):
    return until(lambda: (reply := viewer.http.get(path).json())["settled"] and reply)


def test_a_search_that_matches_nothing_gives_no_runs(viewer):
    assert viewer.http.get("/api/runs", params={"find": "nothing"}).json()["runs"] == []


def test_a_large_run_gets_a_first_look_and_then_its_whole_figures(viewer):
    count = FIRST_LOOK + 100
    report = evaluate(Dice, "scripted", seeds=range(count), run_id="large", store=viewer.store)
    stored = viewer.http.get("/api/runs/large").json()
    assert (stored["settled"], stored["overview"]["mean_return"]) == (True, report.mean_return)

    viewer.store.update_run("large", lambda run: replace(run, wall_seconds=0))
    first = viewer.http.get("/api/runs/large").json()
    assert (first["settled"], first["overview"]["episodes"]) == (False, FIRST_LOOK)
    whole = settled(viewer, "/api/runs/large")["overview"]
    assert whole == stored["overview"] | {"wall_seconds": 0}

    evaluate(
        Dice, "scripted", seeds=range(count), options={"rolls": 2}, run_id="b", store=viewer.store
    )
    paired = settled(viewer, "/api/compare/large/b")["runs"][1]["paired"]["return"]
    gap = compare("large", "b", viewer.store).returns.difference
    assert (paired["pairs"], paired["difference"]) == (count, gap.value)


def test_a_users_code_runs_only_once_the_page_has_agreed(viewer):
    evaluate(Lamp, "scripted", seeds=[0], run_id="lamp", store=viewer.store)
    frame = "/api/frame?id=lamp/0&number=3"
    elsewhere = viewer.http.post("/api/runs/lamp/trust", headers={"Origin": "http://localhost:1"})
    assert (elsewhere.status_code, viewer.http.get(frame).status_code) == (403, 404)
    viewer.http.post("/api/runs/lamp/trust", headers={"Origin": viewer.url})
    assert Image.open(io.BytesIO(viewer.http.get(frame).content)).getpixel((0, 0)) == (3, 0, 0)
    assert viewer.http.get("/api/frame?id=lamp/0&number=61").status_code == 204


def test_a_changed_environment_says_where_its_frames_stop(viewer, tmp_path):
    source = (
        "from tests.viewer.viewing import Lamp as _Lamp\n"
        "class Dimmer(_Lamp):\n"
        "    def reset(self, seed):\n"
        "        self.level = {}\n"
        "        return 'Dark.'\n"
    )
    file = tmp_path / "dimmer.py"
    file.write_text(source.format(0))
    evaluate(f"{file}:Dimmer", "scripted", seeds=[0], run_id="dimmer", store=viewer.store)
    file.write_text(source.format(10))
    viewer.http.post("/api/runs/dimmer/trust", headers={"Origin": viewer.url})
    reply = viewer.http.get("/api/frame?id=dimmer/0&number=5")
    assert "differs at turn 1" in reply.json()["error"]


def test_an_environment_that_hangs_holds_up_no_other_runs_frames(viewer, tmp_path):
    file, hanging = tmp_path / "stuck.py", tmp_path / "hanging"
    file.write_text(
        "import time\n"
        "from tests.viewer.viewing import Lamp as _Lamp\n"
        "class Stuck(_Lamp):\n"
        "    def render(self):\n"
        f"        open({str(hanging)!r}, 'w').close()\n"
        "        time.sleep(600)\n"
    )
    for run_id, env in [("stuck", f"{file}:Stuck"), ("free", Lamp)]:
        evaluate(env, "scripted", seeds=[0], run_id=run_id, store=viewer.store)
        viewer.http.post(f"/api/runs/{run_id}/trust", headers={"Origin": viewer.url})
    with pytest.raises(httpx.ReadTimeout):
        viewer.http.get("/api/frame?id=stuck/0&number=1", timeout=0.5)
    until(hanging.exists)
    assert viewer.http.get("/api/frame?id=free/0&number=1").status_code == 200


def test_a_request_under_another_sites_name_is_refused(viewer):
    assert viewer.http.get("/api/runs", headers={"Host": "example.com"}).status_code == 403


def test_a_busy_port_is_one_line(viewer):
    done = cli("view", "--port", viewer.url.rpartition(":")[2])
    assert (done.returncode, done.stderr.count("\n")) == (2, 1)
    assert "already in use" in done.stderr
