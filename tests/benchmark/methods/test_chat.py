"""`chat:MODEL`, against a server that the test starts."""

import json
import os
import shutil
import signal
import subprocess
import sys
import threading

import numpy as np
import pytest
from chat_server import ChatServer, completion, failure, images_in
from helpers import run_cli
from toy import Centroid, make_toy

import fewdiv
from fewdiv.methods.chat.prompt import parse_class
from fewdiv.tasks.episodes import suite_episodes
from fewdiv.tasks.suites import get_suite

pytest.importorskip("openai")

KEY = "sk-0123456789-secret"
# Twelve requests.
FLAGS = "-m", "chat:lab/model:7b", "-s", "toy", "--episodes", 3, "--queries", 2, "--shots", 2
SHAPE = {"episodes": 3, "queries": 2, "shots": 2}


@pytest.fixture(autouse=True)
def server(monkeypatch, tmp_path):
    make_toy()
    server = ChatServer()
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("OPENAI_BASE_URL", server.url)
    monkeypatch.setenv("OPENAI_API_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    yield server
    server.close()


def chat(episodes=3, fresh=False, **options):
    shape = SHAPE | {"episodes": episodes}
    (result,) = fewdiv.evaluate("chat:lab/model:7b", "toy", **shape, options=options, fresh=fresh)
    return result


def centroid_classes():
    return fewdiv.evaluate(Centroid, "toy", **SHAPE)[0].predicted().tolist()


def assert_key_is_nowhere(home, *printed):
    assert not [text for text in printed if KEY[:12] in text]
    assert not [path for path in home.rglob("*") if path.is_file() and KEY[:12].encode() in path.read_bytes()]


@pytest.mark.parametrize(
    ("reply", "label"),
    [
        *((text, 1) for text in ("1", " 1.\n", "**1**", "Class 1", "class: 1", "\\boxed{1}", "(1)")),
        ("Class 0 is red and class 1 is blue.\n\n**Answer:** Class 1", 1),
        ("The answer is 0. Or the answer is 1.", None),
        ("1\n\nIt differs from class 0.", 1),
        ("Class 0:\n- red\nClass 1:\n- blue\n\n1", 1),
        ("<think>Answer: 0</think>\n1", 1),
        ('{"answer": 1}', 1),
        ("Class 1 is blue, so the image belongs to class 0.", 0),
        ("Class 0, since it is red.", 0),
        *((text, None) for text in ("", "banana", "2", "10", "-1", "0.1", "0 or 1", "Answer: 0 or 1")),
        *((text, None) for text in ("It is not class 1.", "It isn't class 1", "Class 0, class 1", "0\n1")),
        *(
            (text, None)
            for text in ("There is 1 cube.", "1. Look at the hue.", "<think>Answer: 1", "Answer: 0.5")
        ),
    ],
)
def test_reading_a_reply(reply, label):
    assert parse_class(reply, ways=2) == label


def test_the_model_sees_each_episode_as_it_is(server):
    store = make_toy()
    result = chat(concurrency=1)
    assert result.predicted().tolist() == centroid_classes() and server.keys == {f"Bearer {KEY}"}
    assert result.external_data and not (result.transductive or result.overrides or result.inputs)
    episodes = suite_episodes(get_suite("toy"), store.labels, count=3, queries=2, shots=2)
    request = json.loads(server.asked[5])
    assert (request["model"], request["temperature"]) == ("lab/model:7b", 0)
    texts, images = zip(*images_in(request), strict=True)
    assert texts == ("Class 0:", "Class 0:", "Class 1:", "Class 1:", "Image to classify:")
    rows = [*episodes.support[1][np.argsort(episodes.support_labels[1], kind="stable")], episodes.query[1, 1]]
    assert (np.stack(images) == store.images(np.array(rows))).all()


def test_requests_go_several_at_once_and_failures_are_tried_again(server):
    together = threading.Barrier(4, timeout=30)

    def fault(number, request):
        if number < 4:
            together.wait()
        return failure((429, 500, 503)[number % 3]) if number < 6 else None

    server.fault = fault
    assert chat(concurrency=4).predicted().tolist() == centroid_classes()
    assert (len(server.asked), len(server.answered), together.broken) == (18, 12, False)


def test_nonsense_counts_as_wrong_and_can_be_read(server, home):
    replies = [completion(f"Bananas, {KEY}"), completion(None), failure(400, code="content_filter")]
    server.fault = lambda number, request: replies[number] if number < 3 else None
    code, out, err = run_cli("eval", *FLAGS, "--set", "concurrency=1")
    assert code == 0 and "(25.0% unanswered)" in out
    (result,) = fewdiv.load_results()
    assert result.predicted().ravel().tolist() == [-1, -1, -1, *np.ravel(centroid_classes())[3:]]
    (journal,) = home.glob("results/*/answers/*.jsonl")
    lines = [json.loads(line) for line in journal.read_text().splitlines()[1:]]
    assert [line.get("replies") for line in lines[:3]] == [["Bananas, [key]"], None, ["[content_filter]"]]
    assert str(journal) in err and len(lines) == 12
    assert_key_is_nowhere(home, out, err)


@pytest.mark.parametrize(
    ("fault", "message"),
    [
        (failure(500), "error 500"),
        (failure(429), "concurrency"),
        (failure(401, "x" * 260 + KEY), "Check OPENAI_API_KEY"),
        ((200, f"<html>{KEY}</html>"), "no chat completion"),
        ((200, '{"choices": []}'), "no chat completion"),
    ],
)
def test_a_server_that_keeps_failing_stops_the_run_and_is_not_scored(server, home, fault, message):
    server.fault = lambda number, request: fault if number >= 7 else None
    code, out, err = run_cli("eval", *FLAGS, "--set", "retries=1", "--set", "concurrency=3")
    assert code == 1 and message in err and "Traceback" not in err and not fewdiv.load_results()
    assert_key_is_nowhere(home, out, err)
    server.fault, server.asked = lambda number, request: None, []
    assert chat().predicted().tolist() == centroid_classes() and len(server.asked) == 5


def test_a_killed_run_sends_no_answered_request_twice(server, home):
    held, release = threading.Semaphore(0), threading.Event()

    def fault(number, request):
        if number >= 6:
            held.release()
            release.wait()
            return failure(500)
        return None

    server.fault = fault
    flags = *FLAGS, "--set", f"url={server.url}", "--set", "concurrency=2"
    process = subprocess.Popen([sys.executable, "-Pm", "fewdiv.cli", "eval", *map(str, flags)])
    try:
        assert held.acquire(timeout=120) and held.acquire(timeout=120)
    finally:
        process.kill()
        process.wait()
        release.set()
    server.fault = lambda number, request: None
    (plan,) = json.loads(run_cli("eval", *flags, "--dry-run", "--json").out)["plan"]
    assert (plan["requests"], plan["images"]) == (6, 30)
    assert chat().predicted().tolist() == centroid_classes()
    assert len(server.answered) == len(set(server.answered)) == 12


@pytest.mark.skipif(sys.platform == "win32", reason="sends a signal")
def test_ctrl_c_keeps_the_answers_under_way(server, monkeypatch):
    stopping = threading.Event()
    monkeypatch.setattr("fewdiv.runs.journal.note", lambda message: stopping.set())

    def fault(number, request):
        if number == 5:
            os.kill(os.getpid(), signal.SIGINT)
        if number >= 4:
            stopping.wait(30)

    server.fault = fault
    assert run_cli("eval", *FLAGS, "--set", "concurrency=2").code == 130 and len(server.asked) == 6
    chat()
    assert len(server.asked) == 12


def test_answers_are_paid_for_once(server):
    code, out, _ = run_cli("eval", *FLAGS, "--dry-run")
    assert code == 0 and "12 requests with 60 images" in out and not server.asked
    first = chat(episodes=2)
    assert run_cli("cache", "clear", "--yes").code == 0
    assert chat(episodes=2, concurrency=2, url=server.url, timeout=9).path == first.path
    assert chat().predicted().tolist() == centroid_classes() and len(server.asked) == 12

    server.fault = lambda number, request: completion("0")
    assert not chat(episodes=1, fresh=True).predicted().any() and len(server.asked) == 16
    # Nothing from before `--fresh` comes back.
    assert not chat(episodes=4).predicted().any() and len(server.asked) == 28


def test_the_answers_of_a_result_of_0_3_are_not_paid_for_again(server, home):
    old = chat(episodes=2)
    shutil.rmtree(home / "results")
    fields = json.loads(old.file_text()) | {"format": 2, "versions": old.versions | {"fewdiv": "0.3.0"}}
    old.path.parent.mkdir(parents=True)
    old.path.with_stem("old").write_text(json.dumps(fields))
    assert chat().predicted().tolist() == centroid_classes() and len(server.asked) == 12
    chat(temperature=1)
    assert len(server.asked) == 24


def test_the_prompt_is_part_of_the_row(server, tmp_path):
    prompt = tmp_path / "mine.txt"
    server.fault = lambda number, request: completion("0")
    results = [chat(episodes=1)]
    for text in ('\ufeffFirst {query} of {classes}, as {"answer": N}\r\n', "Sort."):
        prompt.write_text(text, "utf-8")
        results.append(chat(episodes=1, prompt="mine.txt"))
    assert len(server.asked) == 12
    (message,) = json.loads(server.asked[4])["messages"]
    texts = [part["text"] for part in message["content"] if part["type"] == "text"]
    assert texts == ["First", "Image to classify:", 'of 0, 1, as {"answer": N}', "Class 0:", "Class 1:"]
    assert [result.overrides for result in results] == [{}, {"prompt": "mine.txt"}, {"prompt": "mine.txt"}]
    assert results[1].inputs["mine.txt"] != results[2].inputs["mine.txt"]


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (None, "Cannot read"),
        (b" \n", "empty"),
        ("Sort".encode("utf-16"), "UTF-8"),
        (b"{query}{query}", "once"),
    ],
)
def test_a_bad_prompt_is_refused(tmp_path, content, message):
    if content:
        (tmp_path / "mine.txt").write_bytes(content)
    with pytest.raises(fewdiv.InputError, match=message):
        chat(prompt="mine.txt")


@pytest.mark.parametrize("url", ["http://me:KEY@HOST/v1", "http://HOST/v1?key=KEY", "http://HOST/KEY", "KEY"])
def test_a_key_in_a_url_reaches_no_file(server, home, monkeypatch, url):
    url = url.replace("HOST", f"127.0.0.1:{server.server_port}").replace("KEY", KEY)
    code, out, err = run_cli("eval", *FLAGS, "--set", f"url={url}", "--jobs", 2)
    assert code == 2 and not server.asked
    server.fault = lambda number, request: failure(404, url)
    monkeypatch.setenv("OPENAI_BASE_URL", url)
    from_environment = run_cli("eval", *FLAGS)
    assert from_environment.code != 0
    assert_key_is_nowhere(home, out, err, from_environment.out, from_environment.err)


def test_a_tuned_model_is_a_submission_that_names_no_server(server, tmp_path):
    flags = "-s", "toy", "--episodes", 1, "--shots", 1
    grid = "--grid", "max_tokens=9", "--set", f"url={server.url}"
    assert run_cli("tune", "chat:lab/model:7b", *flags, *grid, "--save", "mine").code == 0
    assert not [path for path in tmp_path.glob("submissions/mine/*") if server.url in path.read_text()]
    assert run_cli("eval", "-m", "mine", *flags).code == 0
    request = json.loads(server.asked[-1])
    assert (len(server.asked), request["model"], request["max_tokens"]) == (20, "lab/model:7b", 9)


def test_no_server_is_assumed(monkeypatch):
    monkeypatch.delenv("OPENAI_BASE_URL")
    monkeypatch.setattr("openai.OpenAI", None)  # so that not even a fault here reaches the default address
    with pytest.raises(fewdiv.InputError, match="No server is named"):
        chat()
