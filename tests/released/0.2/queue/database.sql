SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;

CREATE TYPE public.procrastinate_job_event_type AS ENUM (
    'deferred',
    'started',
    'deferred_for_retry',
    'failed',
    'succeeded',
    'cancelled',
    'abort_requested',
    'aborted',
    'scheduled',
    'retried'
);

CREATE TYPE public.procrastinate_job_status AS ENUM (
    'todo',
    'doing',
    'succeeded',
    'failed',
    'cancelled',
    'aborting',
    'aborted'
);

CREATE TYPE public.procrastinate_job_to_defer_v1 AS (
	queue_name character varying,
	task_name character varying,
	priority integer,
	lock text,
	queueing_lock text,
	args jsonb,
	scheduled_at timestamp with time zone
);

CREATE FUNCTION public.procrastinate_cancel_job_v1(job_id bigint, abort boolean, delete_job boolean) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
BEGIN
    IF delete_job THEN
        DELETE FROM procrastinate_jobs
        WHERE id = job_id AND status = 'todo'
        RETURNING id INTO _job_id;
    END IF;
    IF _job_id IS NULL THEN
        IF abort THEN
            UPDATE procrastinate_jobs
            SET abort_requested = true,
                status = CASE status
                    WHEN 'todo' THEN 'cancelled'::procrastinate_job_status ELSE status
                END
            WHERE id = job_id AND status IN ('todo', 'doing')
            RETURNING id INTO _job_id;
        ELSE
            UPDATE procrastinate_jobs
            SET status = 'cancelled'::procrastinate_job_status
            WHERE id = job_id AND status = 'todo'
            RETURNING id INTO _job_id;
        END IF;
    END IF;
    RETURN _job_id;
END;
$$;

CREATE FUNCTION public.procrastinate_defer_jobs_v1(jobs public.procrastinate_job_to_defer_v1[]) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
DECLARE
    job_ids bigint[];
BEGIN
    WITH inserted_jobs AS (
        INSERT INTO procrastinate_jobs (queue_name, task_name, priority, lock, queueing_lock, args, scheduled_at)
        SELECT (job).queue_name,
               (job).task_name,
               (job).priority,
               (job).lock,
               (job).queueing_lock,
               (job).args,
               (job).scheduled_at
        FROM unnest(jobs) AS job
        RETURNING id
    )
    SELECT array_agg(id) FROM inserted_jobs INTO job_ids;

    RETURN job_ids;
END;
$$;

CREATE FUNCTION public.procrastinate_defer_periodic_job_v2(_queue_name character varying, _lock character varying, _queueing_lock character varying, _task_name character varying, _priority integer, _periodic_id character varying, _defer_timestamp bigint, _args jsonb) RETURNS bigint
    LANGUAGE plpgsql
    AS $$
DECLARE
	_job_id bigint;
	_defer_id bigint;
BEGIN
    INSERT
        INTO procrastinate_periodic_defers (task_name, periodic_id, defer_timestamp)
        VALUES (_task_name, _periodic_id, _defer_timestamp)
        ON CONFLICT DO NOTHING
        RETURNING id into _defer_id;

    IF _defer_id IS NULL THEN
        RETURN NULL;
    END IF;

    UPDATE procrastinate_periodic_defers
        SET job_id = (
            SELECT COALESCE((
                SELECT unnest(procrastinate_defer_jobs_v1(
                    ARRAY[
                        ROW(
                            _queue_name,
                            _task_name,
                            _priority,
                            _lock,
                            _queueing_lock,
                            _args,
                            NULL::timestamptz
                        )
                    ]::procrastinate_job_to_defer_v1[]
                ))
            ), NULL)
        )
        WHERE id = _defer_id
        RETURNING job_id INTO _job_id;

    DELETE
        FROM procrastinate_periodic_defers
        USING (
            SELECT id
            FROM procrastinate_periodic_defers
            WHERE procrastinate_periodic_defers.task_name = _task_name
            AND procrastinate_periodic_defers.periodic_id = _periodic_id
            AND procrastinate_periodic_defers.defer_timestamp < _defer_timestamp
            ORDER BY id
            FOR UPDATE
        ) to_delete
        WHERE procrastinate_periodic_defers.id = to_delete.id;

    RETURN _job_id;
END;
$$;

CREATE TABLE public.procrastinate_jobs (
    id bigint NOT NULL,
    queue_name character varying(128) NOT NULL,
    task_name character varying(128) NOT NULL,
    priority integer DEFAULT 0 NOT NULL,
    lock text,
    queueing_lock text,
    args jsonb DEFAULT '{}'::jsonb NOT NULL,
    status public.procrastinate_job_status DEFAULT 'todo'::public.procrastinate_job_status NOT NULL,
    scheduled_at timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    abort_requested boolean DEFAULT false NOT NULL,
    worker_id bigint,
    CONSTRAINT check_not_todo_abort_requested CHECK ((NOT ((status = 'todo'::public.procrastinate_job_status) AND (abort_requested = true))))
);

CREATE FUNCTION public.procrastinate_fetch_job_v2(target_queue_names character varying[], p_worker_id bigint) RETURNS public.procrastinate_jobs
    LANGUAGE plpgsql
    AS $$
DECLARE
	found_jobs procrastinate_jobs;
BEGIN
    WITH candidate AS (
        SELECT jobs.*
            FROM procrastinate_jobs AS jobs
            WHERE
                -- reject the job if its lock has earlier or higher priority jobs
                NOT EXISTS (
                    SELECT 1
                        FROM procrastinate_jobs AS other_jobs
                        WHERE
                            jobs.lock IS NOT NULL
                            AND other_jobs.lock = jobs.lock
                            AND (
                                -- job with same lock is already running
                                other_jobs.status = 'doing'
                                OR
                                -- job with same lock is waiting and has higher priority (or same priority but was queued first)
                                (
                                    other_jobs.status = 'todo'
                                    AND (
                                        other_jobs.priority > jobs.priority
                                        OR (
                                        other_jobs.priority = jobs.priority
                                        AND other_jobs.id < jobs.id
                                        )
                                    )
                                )
                            )
                )
                AND jobs.status = 'todo'
                AND (target_queue_names IS NULL OR jobs.queue_name = ANY( target_queue_names ))
                AND (jobs.scheduled_at IS NULL OR jobs.scheduled_at <= now())
            ORDER BY jobs.priority DESC, jobs.id ASC LIMIT 1
            FOR UPDATE OF jobs SKIP LOCKED
    )
    UPDATE procrastinate_jobs
        SET status = 'doing', worker_id = p_worker_id
        FROM candidate
        WHERE procrastinate_jobs.id = candidate.id
        RETURNING procrastinate_jobs.* INTO found_jobs;

 RETURN found_jobs;
END;
$$;

CREATE FUNCTION public.procrastinate_finish_job_v1(job_id bigint, end_status public.procrastinate_job_status, delete_job boolean) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
BEGIN
    IF end_status NOT IN ('succeeded', 'failed', 'aborted') THEN
        RAISE 'End status should be either "succeeded", "failed" or "aborted" (job id: %)', job_id;
    END IF;
    IF delete_job THEN
        DELETE FROM procrastinate_jobs
        WHERE id = job_id AND status IN ('todo', 'doing')
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = end_status,
            abort_requested = false,
            attempts = CASE status
                WHEN 'doing' THEN attempts + 1 ELSE attempts
            END
        WHERE id = job_id AND status IN ('todo', 'doing')
        RETURNING id INTO _job_id;
    END IF;
    IF _job_id IS NULL THEN
        RAISE 'Job was not found or not in "doing" or "todo" status (job id: %)', job_id;
    END IF;
END;
$$;

CREATE FUNCTION public.procrastinate_notify_queue_abort_job_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload TEXT;
BEGIN
    SELECT json_build_object('type', 'abort_job_requested', 'job_id', NEW.id)::text INTO payload;
	PERFORM pg_notify('procrastinate_queue_v1#' || NEW.queue_name, payload);
	PERFORM pg_notify('procrastinate_any_queue_v1', payload);
	RETURN NEW;
END;
$$;

CREATE FUNCTION public.procrastinate_notify_queue_job_inserted_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
DECLARE
    payload TEXT;
BEGIN
    SELECT json_build_object('type', 'job_inserted', 'job_id', NEW.id)::text INTO payload;
	PERFORM pg_notify('procrastinate_queue_v1#' || NEW.queue_name, payload);
	PERFORM pg_notify('procrastinate_any_queue_v1', payload);
	RETURN NEW;
END;
$$;

CREATE FUNCTION public.procrastinate_prune_stalled_workers_v1(seconds_since_heartbeat double precision) RETURNS TABLE(worker_id bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY
    DELETE FROM procrastinate_workers
    WHERE last_heartbeat < NOW() - (seconds_since_heartbeat || 'SECOND')::INTERVAL
    RETURNING procrastinate_workers.id;
END;
$$;

CREATE FUNCTION public.procrastinate_register_worker_v1() RETURNS TABLE(worker_id bigint)
    LANGUAGE plpgsql
    AS $$
BEGIN
    RETURN QUERY
    INSERT INTO procrastinate_workers DEFAULT VALUES
    RETURNING procrastinate_workers.id;
END;
$$;

CREATE FUNCTION public.procrastinate_retry_job_v1(job_id bigint, retry_at timestamp with time zone, new_priority integer, new_queue_name character varying, new_lock character varying) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
    _abort_requested boolean;
BEGIN
    SELECT abort_requested FROM procrastinate_jobs
    WHERE id = job_id AND status = 'doing'
    FOR UPDATE
    INTO _abort_requested;
    IF _abort_requested THEN
        UPDATE procrastinate_jobs
        SET status = 'failed'::procrastinate_job_status
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = 'todo'::procrastinate_job_status,
            attempts = attempts + 1,
            scheduled_at = retry_at,
            priority = COALESCE(new_priority, priority),
            queue_name = COALESCE(new_queue_name, queue_name),
            lock = COALESCE(new_lock, lock)
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    END IF;

    IF _job_id IS NULL THEN
        RAISE 'Job was not found or not in "doing" status (job id: %)', job_id;
    END IF;
END;
$$;

CREATE FUNCTION public.procrastinate_retry_job_v2(job_id bigint, retry_at timestamp with time zone, new_priority integer, new_queue_name character varying, new_lock character varying) RETURNS void
    LANGUAGE plpgsql
    AS $$
DECLARE
    _job_id bigint;
    _abort_requested boolean;
    _current_status procrastinate_job_status;
BEGIN
    SELECT status, abort_requested FROM procrastinate_jobs
    WHERE id = job_id AND status IN ('doing', 'failed')
    FOR UPDATE
    INTO _current_status, _abort_requested;
    IF _current_status = 'doing' AND _abort_requested THEN
        UPDATE procrastinate_jobs
        SET status = 'failed'::procrastinate_job_status
        WHERE id = job_id AND status = 'doing'
        RETURNING id INTO _job_id;
    ELSE
        UPDATE procrastinate_jobs
        SET status = 'todo'::procrastinate_job_status,
            attempts = attempts + 1,
            scheduled_at = retry_at,
            priority = COALESCE(new_priority, priority),
            queue_name = COALESCE(new_queue_name, queue_name),
            lock = COALESCE(new_lock, lock)
        WHERE id = job_id AND status IN ('doing', 'failed')
        RETURNING id INTO _job_id;
    END IF;

    IF _job_id IS NULL THEN
        RAISE 'Job was not found or has an invalid status to retry (job id: %)', job_id;
    END IF;

END;
$$;

CREATE FUNCTION public.procrastinate_trigger_abort_requested_events_procedure_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type)
        VALUES (NEW.id, 'abort_requested'::procrastinate_job_event_type);
    RETURN NEW;
END;
$$;

CREATE FUNCTION public.procrastinate_trigger_function_scheduled_events_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type, at)
        VALUES (NEW.id, 'scheduled'::procrastinate_job_event_type, NEW.scheduled_at);

	RETURN NEW;
END;
$$;

CREATE FUNCTION public.procrastinate_trigger_function_status_events_insert_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    INSERT INTO procrastinate_events(job_id, type)
        VALUES (NEW.id, 'deferred'::procrastinate_job_event_type);
	RETURN NEW;
END;
$$;

CREATE FUNCTION public.procrastinate_trigger_function_status_events_update_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    WITH t AS (
        SELECT CASE
            WHEN OLD.status = 'todo'::procrastinate_job_status
                AND NEW.status = 'doing'::procrastinate_job_status
                THEN 'started'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'todo'::procrastinate_job_status
                THEN 'deferred_for_retry'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'failed'::procrastinate_job_status
                THEN 'failed'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'succeeded'::procrastinate_job_status
                THEN 'succeeded'::procrastinate_job_event_type
            WHEN OLD.status = 'todo'::procrastinate_job_status
                AND (
                    NEW.status = 'cancelled'::procrastinate_job_status
                    OR NEW.status = 'failed'::procrastinate_job_status
                    OR NEW.status = 'succeeded'::procrastinate_job_status
                )
                THEN 'cancelled'::procrastinate_job_event_type
            WHEN OLD.status = 'doing'::procrastinate_job_status
                AND NEW.status = 'aborted'::procrastinate_job_status
                THEN 'aborted'::procrastinate_job_event_type
            WHEN OLD.status = 'failed'::procrastinate_job_status
                AND NEW.status = 'todo'::procrastinate_job_status
                THEN 'retried'::procrastinate_job_event_type
            ELSE NULL
        END as event_type
    )
    INSERT INTO procrastinate_events(job_id, type)
        SELECT NEW.id, t.event_type
        FROM t
        WHERE t.event_type IS NOT NULL;
	RETURN NEW;
END;
$$;

CREATE FUNCTION public.procrastinate_unlink_periodic_defers_v1() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE procrastinate_periodic_defers
    SET job_id = NULL
    WHERE job_id = OLD.id;
    RETURN OLD;
END;
$$;

CREATE FUNCTION public.procrastinate_unregister_worker_v1(worker_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    DELETE FROM procrastinate_workers
    WHERE id = worker_id;
END;
$$;

CREATE FUNCTION public.procrastinate_update_heartbeat_v1(worker_id bigint) RETURNS void
    LANGUAGE plpgsql
    AS $$
BEGIN
    UPDATE procrastinate_workers
    SET last_heartbeat = NOW()
    WHERE id = worker_id;
END;
$$;

CREATE TABLE public.procrastinate_events (
    id bigint NOT NULL,
    job_id bigint NOT NULL,
    type public.procrastinate_job_event_type,
    at timestamp with time zone DEFAULT now()
);

CREATE SEQUENCE public.procrastinate_events_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE public.procrastinate_events_id_seq OWNED BY public.procrastinate_events.id;

CREATE SEQUENCE public.procrastinate_jobs_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE public.procrastinate_jobs_id_seq OWNED BY public.procrastinate_jobs.id;

CREATE TABLE public.procrastinate_periodic_defers (
    id bigint NOT NULL,
    task_name character varying(128) NOT NULL,
    defer_timestamp bigint,
    job_id bigint,
    periodic_id character varying(128) DEFAULT ''::character varying NOT NULL
);

CREATE SEQUENCE public.procrastinate_periodic_defers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;

ALTER SEQUENCE public.procrastinate_periodic_defers_id_seq OWNED BY public.procrastinate_periodic_defers.id;

CREATE TABLE public.procrastinate_workers (
    id bigint NOT NULL,
    last_heartbeat timestamp with time zone DEFAULT now() NOT NULL
);

ALTER TABLE public.procrastinate_workers ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME public.procrastinate_workers_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);

CREATE TABLE public.tooldeck_batches (
    id text NOT NULL,
    errors_left integer,
    request_gap interval,
    next_request timestamp with time zone,
    most_tokens bigint,
    tokens bigint DEFAULT 0 NOT NULL
);

CREATE TABLE public.tooldeck_format (
    version integer NOT NULL
);

CREATE TABLE public.tooldeck_locks (
    key bigint NOT NULL,
    holder text NOT NULL,
    taken timestamp with time zone NOT NULL
);

CREATE TABLE public.tooldeck_messages (
    thread_id text NOT NULL,
    "position" integer NOT NULL,
    message text NOT NULL
);

CREATE TABLE public.tooldeck_queue_format (
    version integer
);

CREATE TABLE public.tooldeck_rows (
    thread_id text NOT NULL,
    batch text NOT NULL,
    submission text NOT NULL,
    job text NOT NULL,
    result text
);

CREATE TABLE public.tooldeck_runs (
    id text NOT NULL,
    started double precision NOT NULL,
    thread_id text NOT NULL,
    "position" integer NOT NULL,
    stop integer DEFAULT 0 NOT NULL,
    answer text
);

CREATE TABLE public.tooldeck_threads (
    id text NOT NULL,
    title text NOT NULL,
    status text NOT NULL,
    updated double precision NOT NULL,
    turn text NOT NULL
);

CREATE TABLE public.tooldeck_user_messages (
    thread_id text NOT NULL,
    "position" integer NOT NULL,
    message text NOT NULL
);

CREATE TABLE public.tooldeck_user_threads (
    id text NOT NULL,
    title text NOT NULL,
    status text NOT NULL,
    updated double precision NOT NULL,
    turn text NOT NULL,
    owner text NOT NULL
);

ALTER TABLE ONLY public.procrastinate_events ALTER COLUMN id SET DEFAULT nextval('public.procrastinate_events_id_seq'::regclass);

ALTER TABLE ONLY public.procrastinate_jobs ALTER COLUMN id SET DEFAULT nextval('public.procrastinate_jobs_id_seq'::regclass);

ALTER TABLE ONLY public.procrastinate_periodic_defers ALTER COLUMN id SET DEFAULT nextval('public.procrastinate_periodic_defers_id_seq'::regclass);

INSERT INTO public.procrastinate_events VALUES (2, 2, 'deferred', '2026-12-25 22:22:19.578579+00');
INSERT INTO public.procrastinate_events VALUES (3, 3, 'deferred', '2026-12-25 22:22:19.578579+00');
INSERT INTO public.procrastinate_events VALUES (4, 4, 'deferred', '2026-12-25 22:22:19.578579+00');
INSERT INTO public.procrastinate_events VALUES (10, 2, 'started', '2026-12-25 22:22:33.356467+00');

INSERT INTO public.procrastinate_jobs VALUES (3, 'tooldeck', 'tooldeck.row', 0, NULL, NULL, '{"thread_id": "batch-ce4e36d015be-cd18c2dd62a9e07370b6"}', 'todo', NULL, 0, false, NULL);
INSERT INTO public.procrastinate_jobs VALUES (4, 'tooldeck', 'tooldeck.row', 0, NULL, NULL, '{"thread_id": "batch-ce4e36d015be-61e3f12826b603d80951"}', 'todo', NULL, 0, false, NULL);
INSERT INTO public.procrastinate_jobs VALUES (2, 'tooldeck', 'tooldeck.row', 0, NULL, NULL, '{"thread_id": "batch-ce4e36d015be-66ddad8f10729ffdfdab"}', 'doing', NULL, 0, false, 1);

INSERT INTO public.procrastinate_periodic_defers VALUES (2, 'tooldeck.requeue', 1798237350, NULL, '');

INSERT INTO public.procrastinate_workers OVERRIDING SYSTEM VALUE VALUES (1, '2026-12-25 22:22:33.064519+00');

INSERT INTO public.tooldeck_batches VALUES ('ce4e36d015be', NULL, '00:00:00.01', '2026-12-25 22:22:33.597536+00', 1000000, 498);

INSERT INTO public.tooldeck_format VALUES (1);

INSERT INTO public.tooldeck_locks VALUES (-9079829779929010222, 'b36549df68ba40998947d07b12aad540', '2026-12-25 22:22:33.366478+00');
INSERT INTO public.tooldeck_locks VALUES (3853350488393812699, 'ad8d7d9453a64c5780d72c6269b5ebb3', '2026-12-25 22:22:33.378406+00');

INSERT INTO public.tooldeck_queue_format VALUES (1);

INSERT INTO public.tooldeck_rows VALUES ('batch-ce4e36d015be-66ddad8f10729ffdfdab', 'ce4e36d015be', 'e8c847747c6140408a27422b32c93ffd', '{"thread_id": "batch-ce4e36d015be-66ddad8f10729ffdfdab", "task": "Note the begun row.", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"only": ["lab__record"], "max_total_tokens": 100000}, "files": [], "program": {"source": "await record(log=\"calls.txt\", text=f\"{row[''text'']} first\")\nword = await ask(f\"{row[''text'']} one\")\nawait record(log=\"calls.txt\", text=word)\nawait ask(f\"{row[''text'']} two\")\n", "name": "job", "row": "{\"text\": \"begun\"}", "header": {"template": null, "writes": null, "tools": {}}, "has_template_changed": false, "now": "2026-12-25T22:22:19.561779+00:00", "id": "5e351ba88bf1"}, "subject": "Note the {text} row.", "is_recorded": true, "user": "ann", "format": 2}', NULL);
INSERT INTO public.tooldeck_rows VALUES ('batch-ce4e36d015be-cd18c2dd62a9e07370b6', 'ce4e36d015be', 'e8c847747c6140408a27422b32c93ffd', '{"thread_id": "batch-ce4e36d015be-cd18c2dd62a9e07370b6", "task": "Note the waiting row.", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"only": ["lab__record"], "max_total_tokens": 100000}, "files": [], "program": {"source": "await record(log=\"calls.txt\", text=f\"{row[''text'']} first\")\nword = await ask(f\"{row[''text'']} one\")\nawait record(log=\"calls.txt\", text=word)\nawait ask(f\"{row[''text'']} two\")\n", "name": "job", "row": "{\"text\": \"waiting\"}", "header": {"template": null, "writes": null, "tools": {}}, "has_template_changed": false, "now": "2026-12-25T22:22:19.565917+00:00", "id": "b2f827e16d5e"}, "subject": "Note the {text} row.", "is_recorded": true, "user": "ann", "format": 2}', NULL);
INSERT INTO public.tooldeck_rows VALUES ('batch-ce4e36d015be-61e3f12826b603d80951', 'ce4e36d015be', 'e8c847747c6140408a27422b32c93ffd', '{"thread_id": "batch-ce4e36d015be-61e3f12826b603d80951", "task": "Note the with a file row.", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"only": ["lab__record"], "max_total_tokens": 100000}, "files": [{"name": "note.txt", "data": "VGhlIG5vdGUncyB3b3Jkcy4K"}], "program": null, "subject": "Note the {text} row.", "is_recorded": true, "user": "ann", "format": 2}', NULL);
INSERT INTO public.tooldeck_rows VALUES ('batch-ce4e36d015be-ea400855c6878a4de4b4', 'ce4e36d015be', 'e8c847747c6140408a27422b32c93ffd', '{"thread_id": "batch-ce4e36d015be-ea400855c6878a4de4b4", "task": "Note the finished row.", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"only": ["lab__record"], "max_total_tokens": 100000}, "files": [], "program": {"source": "await record(log=\"calls.txt\", text=f\"{row[''text'']} first\")\nword = await ask(f\"{row[''text'']} one\")\nawait record(log=\"calls.txt\", text=word)\nawait ask(f\"{row[''text'']} two\")\n", "name": "job", "row": "{\"text\": \"finished\"}", "header": {"template": null, "writes": null, "tools": {}}, "has_template_changed": false, "now": "2026-12-25T22:22:19.556958+00:00", "id": "0c8bc9ec8d85"}, "subject": "Note the {text} row.", "is_recorded": true, "user": "ann", "format": 2}', '{"status": "ok", "answer": "finished two", "output": null, "error": null, "error_code": null, "thread_id": null, "pending": [], "warnings": [], "tool_calls": [{"server": "lab", "tool": "record", "arguments": {"log": "calls.txt", "text": "finished first"}, "result": "recorded finished first", "is_error": false, "seconds": 0.061}, {"server": "lab", "tool": "record", "arguments": {"log": "calls.txt", "text": "finished one"}, "result": "recorded finished one", "is_error": false, "seconds": 0.013}], "usage": {"input_tokens": 484, "output_tokens": 14, "model_calls": 2, "cached_tokens": 0, "reasoning_tokens": 0, "cost": null}, "ran_by": "program", "may_redo": false, "recording": {"date": "2026-12-25"}}');

INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-ce4e36d015be-66ddad8f10729ffdfdab', 0, '{"type":"human","data":{"content":"Note the begun row.","type":"human","id":"lc_58a7d42c-6448-4ed4-a738-5cf1dd84d211","response_metadata":{"tooldeck_turn":{"status":"unfinished","task":{"template":"job","variables":{"task":"Note the begun row."},"added":null},"recorded":false,"warnings":[]}}}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-ce4e36d015be-66ddad8f10729ffdfdab', 1, '{"type":"ai","data":{"content":"","response_metadata":{"tooldeck":{"program":"9dd17d9ef882","round":0,"digest":"d3dab81dd9b04f98","model":"program","ran_by":"program","begins":{"source":"await record(log=\"calls.txt\", text=f\"{row[''text'']} first\")\nword = await ask(f\"{row[''text'']} one\")\nawait record(log=\"calls.txt\", text=word)\nawait ask(f\"{row[''text'']} two\")\n","name":"job","row":"{\"text\": \"begun\"}","header":{"template":null,"writes":null,"tools":{}},"has_template_changed":false,"now":"2026-12-25T22:22:33.370818+00:00","id":"9dd17d9ef882"}}},"type":"ai","id":"ec6633019f7447d2aa7694fafae5dbf5","tool_calls":[{"name":"lab__record","args":{"log":"calls.txt","text":"begun first"},"id":"program_9dd17d9ef882_0_0","type":"tool_call"}]}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-ce4e36d015be-66ddad8f10729ffdfdab', 2, '{"type":"tool","data":{"content":"recorded begun first","response_metadata":{"tooldeck":{"session":"9c8b77f0b7f4","server":"lab","tool":"record","approved":false,"program":"9dd17d9ef882","seconds":0.014}},"type":"tool","name":"lab__record","id":"lc_28cbf41a-fe55-4f2e-9f63-d8df6d434966","tool_call_id":"program_9dd17d9ef882_0_0","status":"success"}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-ce4e36d015be-66ddad8f10729ffdfdab', 3, '{"type":"ai","data":{"content":"","response_metadata":{"tooldeck":{"program":"9dd17d9ef882","round":1,"digest":"0dff9f3f94a43e39","model":"program","answers":"[{\"digest\": \"3fe6c7ab1ef9fb20\", \"replies\": [{\"value\": \"begun one\", \"error\": null}]}]","spent":{"steps":1,"seconds":0.11329084800672717,"usage":{"input_tokens":242,"output_tokens":7,"model_calls":1,"cached_tokens":0,"reasoning_tokens":0,"cost":null,"estimated_tokens":0}},"ran_by":"program"}},"type":"ai","id":"a4ddeacf2a33425e8de7c6c8ea948191","tool_calls":[{"name":"lab__record","args":{"log":"calls.txt","text":"begun one"},"id":"program_9dd17d9ef882_1_0","type":"tool_call"}]}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-ce4e36d015be-66ddad8f10729ffdfdab', 4, '{"type":"tool","data":{"content":"recorded begun one","response_metadata":{"tooldeck":{"session":"9c8b77f0b7f4","server":"lab","tool":"record","approved":false,"program":"9dd17d9ef882","seconds":0.026}},"type":"tool","name":"lab__record","id":"lc_d3e01d57-7c1c-40d2-bb3a-97a73869a56f","tool_call_id":"program_9dd17d9ef882_1_0","status":"success"}}');

INSERT INTO public.tooldeck_user_threads VALUES ('ann
batch-ce4e36d015be-66ddad8f10729ffdfdab', 'job: Note the begun row.', 'unfinished', 1798237353.5676637, '{"sent":{"program_9dd17d9ef882_1_0":{"server":"lab","tool":"record","approved":false}}}', 'ann');

SELECT pg_catalog.setval('public.procrastinate_events_id_seq', 10, true);

SELECT pg_catalog.setval('public.procrastinate_jobs_id_seq', 6, true);

SELECT pg_catalog.setval('public.procrastinate_periodic_defers_id_seq', 2, true);

SELECT pg_catalog.setval('public.procrastinate_workers_id_seq', 1, true);

ALTER TABLE ONLY public.procrastinate_events
    ADD CONSTRAINT procrastinate_events_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.procrastinate_jobs
    ADD CONSTRAINT procrastinate_jobs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_unique UNIQUE (task_name, periodic_id, defer_timestamp);

ALTER TABLE ONLY public.procrastinate_workers
    ADD CONSTRAINT procrastinate_workers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.tooldeck_batches
    ADD CONSTRAINT tooldeck_batches_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.tooldeck_locks
    ADD CONSTRAINT tooldeck_locks_pkey PRIMARY KEY (key);

ALTER TABLE ONLY public.tooldeck_messages
    ADD CONSTRAINT tooldeck_messages_pkey PRIMARY KEY (thread_id, "position");

ALTER TABLE ONLY public.tooldeck_rows
    ADD CONSTRAINT tooldeck_rows_pkey PRIMARY KEY (thread_id);

ALTER TABLE ONLY public.tooldeck_runs
    ADD CONSTRAINT tooldeck_runs_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.tooldeck_threads
    ADD CONSTRAINT tooldeck_threads_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.tooldeck_user_messages
    ADD CONSTRAINT tooldeck_user_messages_pkey PRIMARY KEY (thread_id, "position");

ALTER TABLE ONLY public.tooldeck_user_threads
    ADD CONSTRAINT tooldeck_user_threads_pkey PRIMARY KEY (id);

CREATE INDEX idx_procrastinate_jobs_worker_not_null ON public.procrastinate_jobs USING btree (worker_id) WHERE ((worker_id IS NOT NULL) AND (status = 'doing'::public.procrastinate_job_status));

CREATE INDEX idx_procrastinate_workers_last_heartbeat ON public.procrastinate_workers USING btree (last_heartbeat);

CREATE INDEX procrastinate_events_job_id_fkey_v1 ON public.procrastinate_events USING btree (job_id);

CREATE INDEX procrastinate_jobs_id_lock_idx_v1 ON public.procrastinate_jobs USING btree (id, lock) WHERE (status = ANY (ARRAY['todo'::public.procrastinate_job_status, 'doing'::public.procrastinate_job_status]));

CREATE UNIQUE INDEX procrastinate_jobs_lock_idx_v1 ON public.procrastinate_jobs USING btree (lock) WHERE (status = 'doing'::public.procrastinate_job_status);

CREATE INDEX procrastinate_jobs_priority_idx_v1 ON public.procrastinate_jobs USING btree (priority DESC, id) WHERE (status = 'todo'::public.procrastinate_job_status);

CREATE INDEX procrastinate_jobs_queue_name_idx_v1 ON public.procrastinate_jobs USING btree (queue_name);

CREATE UNIQUE INDEX procrastinate_jobs_queueing_lock_idx_v1 ON public.procrastinate_jobs USING btree (queueing_lock) WHERE (status = 'todo'::public.procrastinate_job_status);

CREATE INDEX procrastinate_periodic_defers_job_id_fkey_v1 ON public.procrastinate_periodic_defers USING btree (job_id);

CREATE INDEX tooldeck_rows_batch ON public.tooldeck_rows USING btree (batch);

CREATE INDEX tooldeck_rows_finished ON public.tooldeck_rows USING btree (batch) WHERE (result IS NOT NULL);

CREATE INDEX tooldeck_runs_thread ON public.tooldeck_runs USING btree (thread_id);

CREATE INDEX tooldeck_threads_updated ON public.tooldeck_threads USING btree (updated);

CREATE INDEX tooldeck_user_threads_updated ON public.tooldeck_user_threads USING btree (owner, updated);

CREATE TRIGGER procrastinate_jobs_notify_queue_job_aborted_v1 AFTER UPDATE OF abort_requested ON public.procrastinate_jobs FOR EACH ROW WHEN (((old.abort_requested = false) AND (new.abort_requested = true) AND (new.status = 'doing'::public.procrastinate_job_status))) EXECUTE FUNCTION public.procrastinate_notify_queue_abort_job_v1();

CREATE TRIGGER procrastinate_jobs_notify_queue_job_inserted_v1 AFTER INSERT ON public.procrastinate_jobs FOR EACH ROW WHEN ((new.status = 'todo'::public.procrastinate_job_status)) EXECUTE FUNCTION public.procrastinate_notify_queue_job_inserted_v1();

CREATE TRIGGER procrastinate_trigger_abort_requested_events_v1 AFTER UPDATE OF abort_requested ON public.procrastinate_jobs FOR EACH ROW WHEN ((new.abort_requested = true)) EXECUTE FUNCTION public.procrastinate_trigger_abort_requested_events_procedure_v1();

CREATE TRIGGER procrastinate_trigger_delete_jobs_v1 BEFORE DELETE ON public.procrastinate_jobs FOR EACH ROW EXECUTE FUNCTION public.procrastinate_unlink_periodic_defers_v1();

CREATE TRIGGER procrastinate_trigger_scheduled_events_v1 AFTER INSERT OR UPDATE ON public.procrastinate_jobs FOR EACH ROW WHEN (((new.scheduled_at IS NOT NULL) AND (new.status = 'todo'::public.procrastinate_job_status))) EXECUTE FUNCTION public.procrastinate_trigger_function_scheduled_events_v1();

CREATE TRIGGER procrastinate_trigger_status_events_insert_v1 AFTER INSERT ON public.procrastinate_jobs FOR EACH ROW WHEN ((new.status = 'todo'::public.procrastinate_job_status)) EXECUTE FUNCTION public.procrastinate_trigger_function_status_events_insert_v1();

CREATE TRIGGER procrastinate_trigger_status_events_update_v1 AFTER UPDATE OF status ON public.procrastinate_jobs FOR EACH ROW EXECUTE FUNCTION public.procrastinate_trigger_function_status_events_update_v1();

ALTER TABLE ONLY public.procrastinate_events
    ADD CONSTRAINT procrastinate_events_job_id_fkey FOREIGN KEY (job_id) REFERENCES public.procrastinate_jobs(id) ON DELETE CASCADE;

ALTER TABLE ONLY public.procrastinate_jobs
    ADD CONSTRAINT procrastinate_jobs_worker_id_fkey FOREIGN KEY (worker_id) REFERENCES public.procrastinate_workers(id) ON DELETE SET NULL;

ALTER TABLE ONLY public.procrastinate_periodic_defers
    ADD CONSTRAINT procrastinate_periodic_defers_job_id_fkey FOREIGN KEY (job_id) REFERENCES public.procrastinate_jobs(id);
