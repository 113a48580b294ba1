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

CREATE TABLE public.tooldeck_compile_offers (
    id text NOT NULL
);

CREATE TABLE public.tooldeck_counts (
    id text NOT NULL,
    counts text NOT NULL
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

CREATE TABLE public.tooldeck_recorded_runs (
    id text NOT NULL,
    owner text NOT NULL,
    kind text NOT NULL,
    title text NOT NULL,
    status text NOT NULL,
    updated double precision NOT NULL,
    error_code text,
    ran_by text NOT NULL,
    model_calls integer NOT NULL,
    tokens bigint NOT NULL,
    thread_id text,
    template text,
    sample text,
    size integer NOT NULL,
    details text NOT NULL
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

INSERT INTO public.procrastinate_events VALUES (2, 2, 'deferred', '2027-01-02 10:57:16.579146+00');
INSERT INTO public.procrastinate_events VALUES (3, 3, 'deferred', '2027-01-02 10:57:16.579146+00');
INSERT INTO public.procrastinate_events VALUES (4, 4, 'deferred', '2027-01-02 10:57:16.579146+00');
INSERT INTO public.procrastinate_events VALUES (8, 2, 'started', '2027-01-02 10:57:18.542242+00');

INSERT INTO public.procrastinate_jobs VALUES (3, 'tooldeck', 'tooldeck.row', 0, NULL, NULL, '{"thread_id": "batch-cf870c4b5ecd-c60b3d60473b8e1a819e"}', 'todo', NULL, 0, false, NULL);
INSERT INTO public.procrastinate_jobs VALUES (4, 'tooldeck', 'tooldeck.row', 0, NULL, NULL, '{"thread_id": "batch-cf870c4b5ecd-248e92651a8435a3f4ae"}', 'todo', NULL, 0, false, NULL);
INSERT INTO public.procrastinate_jobs VALUES (2, 'tooldeck', 'tooldeck.row', 0, NULL, NULL, '{"thread_id": "batch-cf870c4b5ecd-d18fc74276d6d06591e5"}', 'doing', NULL, 0, false, 1);

INSERT INTO public.procrastinate_periodic_defers VALUES (1, 'tooldeck.requeue', 1798887435, NULL, '');

INSERT INTO public.procrastinate_workers OVERRIDING SYSTEM VALUE VALUES (1, '2027-01-02 10:57:18.069573+00');

INSERT INTO public.tooldeck_batches VALUES ('cf870c4b5ecd', NULL, NULL, '2027-01-02 10:57:16.570981+00', NULL, 0);

INSERT INTO public.tooldeck_counts VALUES ('program 51a254812a9db431e9f691dc', '{"runs":1,"succeeded":1,"hand_overs":0,"auditable":1,"tokens":0,"audits":0,"audit_tokens":0,"agreements":0,"agreement_tokens":0,"disagreements":0,"last_disagreement":"","verdicts":[],"is_set_aside":false}');

INSERT INTO public.tooldeck_format VALUES (3);

INSERT INTO public.tooldeck_locks VALUES (3851575831785822205, 'd9bdf2d03b374128a0a39de01ce786a0', '2027-01-02 10:57:18.551828+00');
INSERT INTO public.tooldeck_locks VALUES (499927857591558326, 'e5eaf43f7dc2413392f6beaf4a7f062e', '2027-01-02 10:57:18.558395+00');

INSERT INTO public.tooldeck_queue_format VALUES (1);

INSERT INTO public.tooldeck_rows VALUES ('batch-cf870c4b5ecd-d18fc74276d6d06591e5', 'cf870c4b5ecd', 'ff6d16c68ed84666a6841c9fb7500517', '{"thread_id": "batch-cf870c4b5ecd-d18fc74276d6d06591e5", "task": "Ship what is left to Maximilian", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"must_call": ["office__ship"]}, "files": [], "program": {"source": "# Written by a model, through `tooldeck compile` (561b2b2a). You may edit it.\n# /// tooldeck\n# format = 2\n# template = \"adf65f15399b\"\n# prompt = \"default\"\n# writes = [\"office__ship\"]\n# tools.\"office__ship\" = \"67e533567159\"\n# tools.\"office__stock\" = \"6ca6ac4d001e\"\n# [results.\"office__ship\"]\n# \"$\" = { kinds = [\"object\"] }\n# [results.\"office__stock\"]\n# \"$\" = { kinds = [\"object\"], fields = [[\"left\", \"status\"]] }\n# \"$.left\" = { kinds = [\"number\"] }\n# \"$.status\" = { kinds = [\"text\"], case = \"lower\", values = [\"40e\"] }\n# ///\n\nstocked = await stock(name=row[\"name\"])\nif stocked[\"status\"] != \"ready\" or len(row[\"name\"]) > 8:\n    hand_over(\"This order needs a look.\")\nawait ship(name=row[\"name\"], count=stocked[\"left\"])\n\"Shipped.\"\n", "name": "job", "row": "{\"name\": \"Maximilian\"}", "header": {"template": "adf65f15399b", "writes": ["office__ship"], "tools": {"office__ship": "67e533567159", "office__stock": "6ca6ac4d001e"}, "prompt": "default", "results": {"office__ship": {"$": {"kinds": ["object"]}}, "office__stock": {"$": {"kinds": ["object"], "fields": [["left", "status"]]}, "$.left": {"kinds": ["number"]}, "$.status": {"kinds": ["text"], "case": "lower", "values": ["40e"]}}}}, "has_template_changed": false, "now": "2027-01-02T10:57:16.574773+00:00", "id": "14eea9ab9a98"}, "subject": "Ship what is left to {name}", "user": "ann", "format": 3, "is_recorded": true}', NULL);
INSERT INTO public.tooldeck_rows VALUES ('batch-cf870c4b5ecd-c60b3d60473b8e1a819e', 'cf870c4b5ecd', 'ff6d16c68ed84666a6841c9fb7500517', '{"thread_id": "batch-cf870c4b5ecd-c60b3d60473b8e1a819e", "task": "Ship what is left to Jo", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"must_call": ["office__ship"]}, "files": [], "program": {"source": "# Written by a model, through `tooldeck compile` (561b2b2a). You may edit it.\n# /// tooldeck\n# format = 2\n# template = \"adf65f15399b\"\n# prompt = \"default\"\n# writes = [\"office__ship\"]\n# tools.\"office__ship\" = \"67e533567159\"\n# tools.\"office__stock\" = \"6ca6ac4d001e\"\n# [results.\"office__ship\"]\n# \"$\" = { kinds = [\"object\"] }\n# [results.\"office__stock\"]\n# \"$\" = { kinds = [\"object\"], fields = [[\"left\", \"status\"]] }\n# \"$.left\" = { kinds = [\"number\"] }\n# \"$.status\" = { kinds = [\"text\"], case = \"lower\", values = [\"40e\"] }\n# ///\n\nstocked = await stock(name=row[\"name\"])\nif stocked[\"status\"] != \"ready\" or len(row[\"name\"]) > 8:\n    hand_over(\"This order needs a look.\")\nawait ship(name=row[\"name\"], count=stocked[\"left\"])\n\"Shipped.\"\n", "name": "job", "row": "{\"name\": \"Jo\"}", "header": {"template": "adf65f15399b", "writes": ["office__ship"], "tools": {"office__ship": "67e533567159", "office__stock": "6ca6ac4d001e"}, "prompt": "default", "results": {"office__ship": {"$": {"kinds": ["object"]}}, "office__stock": {"$": {"kinds": ["object"], "fields": [["left", "status"]]}, "$.left": {"kinds": ["number"]}, "$.status": {"kinds": ["text"], "case": "lower", "values": ["40e"]}}}}, "has_template_changed": false, "now": "2027-01-02T10:57:16.575061+00:00", "id": "2c751f66dd91"}, "subject": "Ship what is left to {name}", "user": "ann", "format": 3, "is_recorded": true}', NULL);
INSERT INTO public.tooldeck_rows VALUES ('batch-cf870c4b5ecd-248e92651a8435a3f4ae', 'cf870c4b5ecd', 'ff6d16c68ed84666a6841c9fb7500517', '{"thread_id": "batch-cf870c4b5ecd-248e92651a8435a3f4ae", "task": "Ship what is left to Bartholomew", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"must_call": ["office__ship"]}, "files": [], "program": {"source": "# Written by a model, through `tooldeck compile` (561b2b2a). You may edit it.\n# /// tooldeck\n# format = 2\n# template = \"adf65f15399b\"\n# prompt = \"default\"\n# writes = [\"office__ship\"]\n# tools.\"office__ship\" = \"67e533567159\"\n# tools.\"office__stock\" = \"6ca6ac4d001e\"\n# [results.\"office__ship\"]\n# \"$\" = { kinds = [\"object\"] }\n# [results.\"office__stock\"]\n# \"$\" = { kinds = [\"object\"], fields = [[\"left\", \"status\"]] }\n# \"$.left\" = { kinds = [\"number\"] }\n# \"$.status\" = { kinds = [\"text\"], case = \"lower\", values = [\"40e\"] }\n# ///\n\nstocked = await stock(name=row[\"name\"])\nif stocked[\"status\"] != \"ready\" or len(row[\"name\"]) > 8:\n    hand_over(\"This order needs a look.\")\nawait ship(name=row[\"name\"], count=stocked[\"left\"])\n\"Shipped.\"\n", "name": "job", "row": "{\"name\": \"Bartholomew\"}", "header": {"template": "adf65f15399b", "writes": ["office__ship"], "tools": {"office__ship": "67e533567159", "office__stock": "6ca6ac4d001e"}, "prompt": "default", "results": {"office__ship": {"$": {"kinds": ["object"]}}, "office__stock": {"$": {"kinds": ["object"], "fields": [["left", "status"]]}, "$.left": {"kinds": ["number"]}, "$.status": {"kinds": ["text"], "case": "lower", "values": ["40e"]}}}}, "has_template_changed": false, "now": "2027-01-02T10:57:16.575331+00:00", "id": "4aa476ad9dc9"}, "subject": "Ship what is left to {name}", "user": "ann", "format": 3, "is_recorded": true}', NULL);
INSERT INTO public.tooldeck_rows VALUES ('batch-cf870c4b5ecd-4ba54a66c2535ec9fe86', 'cf870c4b5ecd', 'ff6d16c68ed84666a6841c9fb7500517', '{"thread_id": "batch-cf870c4b5ecd-4ba54a66c2535ec9fe86", "task": "Ship what is left to Ida", "template_name": "job", "servers": [], "schema": null, "has_thread": false, "limits": {"must_call": ["office__ship"]}, "files": [], "program": {"source": "# Written by a model, through `tooldeck compile` (561b2b2a). You may edit it.\n# /// tooldeck\n# format = 2\n# template = \"adf65f15399b\"\n# prompt = \"default\"\n# writes = [\"office__ship\"]\n# tools.\"office__ship\" = \"67e533567159\"\n# tools.\"office__stock\" = \"6ca6ac4d001e\"\n# [results.\"office__ship\"]\n# \"$\" = { kinds = [\"object\"] }\n# [results.\"office__stock\"]\n# \"$\" = { kinds = [\"object\"], fields = [[\"left\", \"status\"]] }\n# \"$.left\" = { kinds = [\"number\"] }\n# \"$.status\" = { kinds = [\"text\"], case = \"lower\", values = [\"40e\"] }\n# ///\n\nstocked = await stock(name=row[\"name\"])\nif stocked[\"status\"] != \"ready\" or len(row[\"name\"]) > 8:\n    hand_over(\"This order needs a look.\")\nawait ship(name=row[\"name\"], count=stocked[\"left\"])\n\"Shipped.\"\n", "name": "job", "row": "{\"name\": \"Ida\"}", "header": {"template": "adf65f15399b", "writes": ["office__ship"], "tools": {"office__ship": "67e533567159", "office__stock": "6ca6ac4d001e"}, "prompt": "default", "results": {"office__ship": {"$": {"kinds": ["object"]}}, "office__stock": {"$": {"kinds": ["object"], "fields": [["left", "status"]]}, "$.left": {"kinds": ["number"]}, "$.status": {"kinds": ["text"], "case": "lower", "values": ["40e"]}}}}, "has_template_changed": false, "now": "2027-01-02T10:57:16.574335+00:00", "id": "83cf5e6a9810"}, "subject": "Ship what is left to {name}", "user": "ann", "format": 3, "is_recorded": true}', '{"status": "ok", "answer": "Shipped.", "output": null, "error": null, "error_code": null, "thread_id": null, "pending": [], "warnings": [], "tool_calls": [{"server": "office", "tool": "stock", "arguments": {"name": "Ida"}, "result": "Some are left.\n{\"left\": 4, \"status\": \"ready\"}", "is_error": false, "seconds": 0.002, "effect": "read"}, {"server": "office", "tool": "ship", "arguments": {"name": "Ida", "count": 4}, "result": "{\"name\": \"ship\", \"arguments\": {\"name\": \"Ida\", \"count\": 4}}", "is_error": false, "seconds": 0.002, "effect": "write"}], "usage": {"input_tokens": 0, "output_tokens": 0, "model_calls": 0, "cached_tokens": 0, "reasoning_tokens": 0, "cost": null}, "ran_by": "program", "recording": {"date": "2027-01-02"}}');

INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 0, '{"type":"human","data":{"content":"Ship what is left to Maximilian","type":"human","id":"lc_b751f4fb-0a0f-4efd-a779-663f0b1faa56","response_metadata":{"tooldeck_turn":{"recorded":false,"status":"unfinished","stopped":false,"error":null,"error_code":null,"warnings":[],"meanings":{},"usage":{},"output":null,"task":{"template":"job","variables":{"task":"Ship what is left to Maximilian"},"added":null},"questions":[],"pauses":0}}}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 1, '{"type":"ai","data":{"content":"","response_metadata":{"tooldeck":{"model":"program","digest":"d0eaa6c8450dc191","program":"16e8ae0afaac","ran_by":"program","round":0,"begins":{"source":"# Written by a model, through `tooldeck compile` (561b2b2a). You may edit it.\n# /// tooldeck\n# format = 2\n# template = \"adf65f15399b\"\n# prompt = \"default\"\n# writes = [\"office__ship\"]\n# tools.\"office__ship\" = \"67e533567159\"\n# tools.\"office__stock\" = \"6ca6ac4d001e\"\n# [results.\"office__ship\"]\n# \"$\" = { kinds = [\"object\"] }\n# [results.\"office__stock\"]\n# \"$\" = { kinds = [\"object\"], fields = [[\"left\", \"status\"]] }\n# \"$.left\" = { kinds = [\"number\"] }\n# \"$.status\" = { kinds = [\"text\"], case = \"lower\", values = [\"40e\"] }\n# ///\n\nstocked = await stock(name=row[\"name\"])\nif stocked[\"status\"] != \"ready\" or len(row[\"name\"]) > 8:\n    hand_over(\"This order needs a look.\")\nawait ship(name=row[\"name\"], count=stocked[\"left\"])\n\"Shipped.\"\n","name":"job","row":"{\"name\": \"Maximilian\"}","header":{"template":"adf65f15399b","writes":["office__ship"],"tools":{"office__ship":"67e533567159","office__stock":"6ca6ac4d001e"},"prompt":"default","results":{"office__ship":{"$":{"kinds":["object"]}},"office__stock":{"$":{"kinds":["object"],"fields":[["left","status"]]},"$.left":{"kinds":["number"]},"$.status":{"kinds":["text"],"case":"lower","values":["40e"]}}}},"has_template_changed":false,"now":"2027-01-02T10:57:18.553193+00:00","id":"16e8ae0afaac"}}},"type":"ai","id":"c9d8d63f1ea64520b4a57c9445c15e38","tool_calls":[{"name":"office__stock","args":{"name":"Maximilian"},"id":"program_16e8ae0afaac_0_0","type":"tool_call"}]}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 2, '{"type":"tool","data":{"content":"Some are left.\n{\"left\": 4, \"status\": \"ready\"}","response_metadata":{"tooldeck":{"fields":["4","ready"],"value":"{\"left\": 4, \"status\": \"ready\"}","state":"done","effect":"read","server":"office","tool":"stock","seconds":0.002,"program":"16e8ae0afaac"}},"type":"tool","name":"office__stock","id":"lc_459f69d2-58c1-4cdd-b58c-3afa2a4061a1","tool_call_id":"program_16e8ae0afaac_0_0","status":"success"}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 3, '{"type":"human","data":{"content":"A program began this task, and has handed it over to you: This order needs a look.\nAny calls above since the task were the program''s. Do not repeat them. Finish the task from here.","response_metadata":{"tooldeck":{"program":"16e8ae0afaac","ran_by":"both","counted_as":"program 51a254812a9db431e9f691dc"}},"type":"human","id":"lc_c315d7cb-575a-4070-891a-2ee7066b2c13"}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 4, '{"type":"ai","data":{"content":"","response_metadata":{"model_name":"scripted","token_usage":{"prompt_tokens":628,"completion_tokens":7},"finish_reason":"tool_calls","normalized_finish_reason":"tool_call","provider":"openai","host":"127.0.0.1","tooldeck":{"model":"ChatModel:scripted"}},"type":"ai","id":"lc_run--01a2d60b-faf0-7180-8496-3b5016b48c22-0","tool_calls":[{"name":"office__ship","args":{"name":"Maximilian","count":4},"id":"call_245a401285","type":"tool_call"}],"usage_metadata":{"input_tokens":628,"output_tokens":7,"total_tokens":635,"input_token_details":{},"output_token_details":{}}}}');
INSERT INTO public.tooldeck_user_messages VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 5, '{"type":"tool","data":{"content":"{\"name\": \"ship\", \"arguments\": {\"name\": \"Maximilian\", \"count\": 4}}","response_metadata":{"tooldeck":{"session":"8c711108431a","today":"2027-01-02","value":"{\"name\": \"ship\", \"arguments\": {\"name\": \"Maximilian\", \"count\": 4}}","state":"done","effect":"write","server":"office","tool":"ship","seconds":0.006,"fingerprint":"c31fa9f9d9d48ab882a9fc2a"}},"type":"tool","name":"office__ship","id":"lc_a21788ab-3e85-4b4b-b2fd-3b742f1be3cb","tool_call_id":"call_245a401285","status":"success"}}');

INSERT INTO public.tooldeck_user_threads VALUES ('ann
batch-cf870c4b5ecd-d18fc74276d6d06591e5', 'job: Ship what is left to Maximilian', 'unfinished', 1798887439.124852, '{"sent":{"call_245a401285":{"server":"office","tool":"ship","effect":"write","fingerprint":"c31fa9f9d9d48ab882a9fc2a"}},"counters":{"steps":1,"seconds":0.06497781999860308,"usage":{"input_tokens":628,"output_tokens":7,"model_calls":1,"cached_tokens":0,"reasoning_tokens":0,"cost":null,"estimated_tokens":0},"has_fallen_back":false},"knows_first_unknown":true}', 'ann');

SELECT pg_catalog.setval('public.procrastinate_events_id_seq', 8, true);

SELECT pg_catalog.setval('public.procrastinate_jobs_id_seq', 5, true);

SELECT pg_catalog.setval('public.procrastinate_periodic_defers_id_seq', 1, true);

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

ALTER TABLE ONLY public.tooldeck_compile_offers
    ADD CONSTRAINT tooldeck_compile_offers_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.tooldeck_counts
    ADD CONSTRAINT tooldeck_counts_pkey PRIMARY KEY (id);

ALTER TABLE ONLY public.tooldeck_locks
    ADD CONSTRAINT tooldeck_locks_pkey PRIMARY KEY (key);

ALTER TABLE ONLY public.tooldeck_messages
    ADD CONSTRAINT tooldeck_messages_pkey PRIMARY KEY (thread_id, "position");

ALTER TABLE ONLY public.tooldeck_recorded_runs
    ADD CONSTRAINT tooldeck_recorded_runs_pkey PRIMARY KEY (id);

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

CREATE INDEX tooldeck_recorded_runs_kind ON public.tooldeck_recorded_runs USING btree (kind, updated, size);

CREATE INDEX tooldeck_recorded_runs_template ON public.tooldeck_recorded_runs USING btree (owner, template, sample);

CREATE INDEX tooldeck_recorded_runs_thread ON public.tooldeck_recorded_runs USING btree (thread_id) WHERE (thread_id IS NOT NULL);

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
