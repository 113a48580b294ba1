"""A server's question that cannot be tied to one run."""

from support.model import call, script
from support.servers import busy, lab, lines, wait_until


def test_its_call_says_so_live_and_in_the_record_and_a_run_that_is_being_asked_is_left_alone(serve):
    api = serve({"lab": lab()})
    body = {"message": script([call("interview", insist=True)]), "questions": True}
    first = api.start(chat=body)
    with api.following(first) as events:
        question = next(event["question"] for event in events if event["type"] == "question")
        second = api.start(chat=body)
        (live,) = [event for event in api.follow(second) if event["type"] == "question"]
        api.post(f"/questions/{question['id']}", json={"answer": {"name": "Ann"}})
        assert list(events)[-1]["result"]["answer"] == "Ann, 30"
    declined, stored, _ = api.thread(second)["turns"][0]["items"]
    assert declined["question_declined"] and (stored["state"], stored["reason"]) == ("declined", "busy")
    assert live == {**stored, "id": live["id"]} and "Who are you" not in str(stored)
    answered, asked, _ = api.thread(first)["turns"][0]["items"]
    assert "question_declined" not in answered and asked["state"] == "answered"


def test_a_call_that_succeeds_meanwhile_is_left_alone(serve, model):
    api = serve({"s": busy()})
    slow = api.start(chat={"message": script([call("work", tag="slow", after="asker ended")])})
    wait_until(lambda: "slow began" in lines("ledger"))
    api.ok("/chat", message=script([call("work", tag="asker", ask="Who?")]))
    assert api.follow(slow)[-1]["result"]["answer"] == "slow"
    assert [item["type"] for item in api.thread(slow)["turns"][0]["items"]] == ["call", "text"]
