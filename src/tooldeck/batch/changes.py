"""Decides, before any row starts, what becomes of the work on rows that have changed since."""

import contextlib
from collections import Counter
from dataclasses import replace

from tooldeck.agent.result import Result
from tooldeck.batch.journal import record_of
from tooldeck.batch.matching import hold_back_changed_rows
from tooldeck.batch.output import Output
from tooldeck.batch.plan import Plan, rows_in_words
from tooldeck.batch.row_thread import RowThread, digests_with_threads, thread_prefix
from tooldeck.batch.stale import StaleRow
from tooldeck.batch.writes import calls_in, has_written
from tooldeck.errors import ConfigError
from tooldeck.threads.store import Store, ThreadBusy

_CHANGES = {
    "template": "the template, schema, settings or user have changed since {count} ran",
    "input": "the input of {count} has changed (such as id {id})",
    "gone": "the input no longer has {count} (such as id {id})",
}
_INTERRUPTED = "This row was interrupted after it had written, and has changed since."


class Changes:
    """Compares a plan with its output. Its methods raise ConfigError, and leave the output as it is."""

    def __init__(self, plan: Plan, output: Output, *, redo_changed: bool) -> None:
        self._plan, self._output, self._redo_changed = plan, output, redo_changed
        self._stale, self._prefix = output.journal.stale, thread_prefix(output.state.id)

    def require_consent(self) -> None:
        """Refuse to go on without --redo-changed if a row that is finished, paused or has written is out of date."""
        if self._redo_changed:
            return
        counts, example = Counter[str](), dict[str, object]()
        for row in self._stale:
            record = row.record
            if record and (
                row.has_written or (row.is_stored and (record["status"] == "ok" or record.get("thread_id")))
            ):
                if record["batch"]["template"] != self._plan.template_digest:
                    change = "template"
                else:
                    entry = self._plan.with_id(record["id"])
                    change = "input" if entry and entry.is_new else "gone"
                counts[change] += 1
                example.setdefault(change, record["id"])
        if counts:
            what = "; ".join(
                _CHANGES[change].format(count=rows_in_words(count), id=example[change])
                for change, count in counts.items()
            )
            by_position = self._plan.is_positional and not self._plan.id_column and "input" in counts
            hint = " An earlier release began this batch, so its rows are known by their position."
            raise ConfigError(
                f"{self._output.path} is out of date: {what}.{hint if by_position else ''} "
                "Choose another -o, or add --redo-changed to replace the records of the rows that have not written."
            )

    async def take_back_from_workers(self, url: str) -> None:
        """Withdraw the changed rows that the workers have not finished, and read the results of those they have."""
        from tooldeck.batch.queue import Queue  # needs the postgres extra

        def changed(thread_ids: list[str]) -> list[str]:
            return [name for name in thread_ids if not self._plan.with_digest(name.removeprefix(self._prefix))]

        async with Queue.opened(url) as queue:
            async for thread_ids in queue.rows_of(self._output.state.id):
                for thread_id, ending in (await queue.withdraw(changed(thread_ids))).items():
                    row = self._stale_row(thread_id.removeprefix(self._prefix))
                    is_written = bool(ending and has_written(ending.result.tool_calls))
                    if ending and (is_written or ending.result.thread_id):
                        ended = row.record and record_of(row.record, ending.result, ending.recording)
                        row = replace(row, record=ended, is_stored=False, has_written=is_written)
                    self._stale.put(row)

    def hold_back_written_rows(self) -> None:
        """Keep the changed rows that have written from starting, and their records in the output."""
        if self._output.is_new:
            return
        with contextlib.closing(Store()) as store:
            # The list of started rows has these too, unless it was deleted or an earlier release began them.
            theirs = store.of(self._plan.user)
            for digest in digests_with_threads(theirs, self._prefix, however_old=self._plan.is_positional):
                if not self._plan.with_digest(digest):
                    self._stale.put(self._stale_row(digest))
            for row in self._stale:
                if not row.has_written:
                    self._stale.put(self._examined(row, store))
        untraced = next((row for row in self._stale.written() if row.record is None), None)
        if untraced:
            raise ConfigError(
                f'The row of the thread "{self._prefix}{untraced.digest}" has written and has no record, and it has '
                "changed or moved since, so it cannot be found. Undo the change and run the batch to record it. "
                "To run that row again instead, writes and all, delete the thread, or choose another -o."
            )
        self.require_consent()
        lost = any(self._stale.written()) and hold_back_changed_rows(self._plan, self._stale)
        if lost:
            raise ConfigError(
                f"The row that had the id {lost['id']} has written, and it cannot be told which row that is now, since "
                "rows may have moved as well as changed. Undo the change, or put the rows back in their order and "
                "leave out the new ones. If that row is gone for good, or is to run again, "
                f"{self._output.how_to_forget_a_row}."
            )

    def ids_that_wrote(self) -> list[str]:
        """Return the ids of the rows that wrote and have since changed or gone, without holding any back."""
        with contextlib.closing(Store()) as store:
            examined = [self._examined(row, store) for row in self._stale]
        return [str(row.record["id"]) for row in examined if row.has_written and row.record]

    def _stale_row(self, digest: str) -> StaleRow:
        return self._stale.find(digest) or StaleRow(digest, None, self._plan.user, is_stored=False)

    def _examined(self, row: StaleRow, store: Store) -> StaleRow:
        """Return the row with whether it has written. A kill or an approval leaves that only in its thread."""
        record = row.record or {}
        if "status" in record and has_written(calls_in(record)):
            return replace(row, has_written=True)
        if record.get("status") == "ok" and not record["batch"].get("redo"):
            return row
        thread = RowThread(store.of(row.user), self._prefix + row.digest)
        try:
            with store.lock_row(thread.id), thread.store.lock(thread.id):
                if not thread.store.exists(thread.id):  # if it was kept and is gone, its call may have run
                    return replace(row, has_written=bool(record.get("thread_id")))
                calls, is_written = thread.calls()
        except ThreadBusy:
            raise ConfigError(
                f'A row has changed while its thread "{thread.id}" is still running. '
                "Run the command again when that has ended."
            ) from None
        if not is_written or not record or record.get("thread_id"):
            return replace(row, has_written=is_written)
        result = Result(
            status="error", error=_INTERRUPTED, error_code="bad_setup", thread_id=thread.id, tool_calls=calls
        )
        return replace(row, record=record_of(record, result, {}), is_stored=False, has_written=True)
