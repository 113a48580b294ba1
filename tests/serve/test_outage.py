"""A detached run that an outage of its database ended."""

import contextlib
import threading

import psycopg
from support.model import call, script
from support.servers import wait_until


@contextlib.contextmanager
def refusing_writes(url):
    """Every write to a thread fails at once. A database that is down does the same, after 15 s each."""
    with psycopg.connect(url, autocommit=True) as admin:
        admin.execute(
            """CREATE FUNCTION refuse() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN RAISE 'the database system is shutting down' USING ERRCODE = 'cannot_connect_now'; END $$;
            CREATE TRIGGER outage BEFORE INSERT ON tooldeck_threads EXECUTE FUNCTION refuse()"""
        )
        try:
            yield
        finally:
            admin.execute("DROP TRIGGER outage ON tooldeck_threads")


def test_any_replica_shows_the_cause_once_the_database_is_back(postgres, serve, model, monkeypatch):
    asked, may_reply, handle = threading.Event(), threading.Event(), model.handle

    def held(request):
        asked.set()
        may_reply.wait(60)
        return handle(request)

    def seen_by(replica):
        return replica.get(f"/runs/{run['id']}").json()

    monkeypatch.setattr(model, "handle", held)
    owner, other = serve(), serve()  # the other has no feed, as the owner has none a minute later
    run = owner.start(chat={"message": script([call("add", a=1, b=2)])})
    assert asked.wait(60)
    with refusing_writes(postgres):
        may_reply.set()
        assert owner.follow(run)[-1]["result"]["error_code"] == "store_failed"

    wait_until(lambda: seen_by(other)["status"] == "error")
    shown = seen_by(other)
    assert (shown["status"], shown["result"]["error_code"]) == ("error", "store_failed")
    assert "shutting down" in shown["result"]["error"]
    assert other.thread(run)["turns"][0]["status"] == "error"
