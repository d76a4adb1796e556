SELECT pg_catalog.set_config('search_path', '', false);
CREATE FUNCTION public.refuse() RETURNS trigger
    LANGUAGE plpgsql
    AS $$ BEGIN RAISE 'append-only'; END $$;
CREATE TABLE public.alembic_version (
    version_num character varying(32) NOT NULL
);
CREATE TABLE public.changes (
    id text NOT NULL,
    actor text NOT NULL,
    action text NOT NULL,
    tenant text,
    subject text NOT NULL,
    at_ms bigint NOT NULL
);
CREATE TABLE public.charges (
    call_id text NOT NULL,
    tenant text NOT NULL,
    agent text NOT NULL,
    price_per_minute text NOT NULL,
    currency text NOT NULL,
    number bigint NOT NULL,
    started_ms bigint NOT NULL,
    occupied_ms bigint NOT NULL,
    billed_ms bigint NOT NULL,
    micros bigint NOT NULL,
    day date NOT NULL
);
CREATE TABLE public.contents (
    call_id text NOT NULL,
    tenant text NOT NULL,
    agent text NOT NULL,
    handle text,
    parent text,
    written_ms bigint NOT NULL,
    setup json
);
CREATE TABLE public.entries (
    call_id text NOT NULL,
    number bigint NOT NULL,
    at_ms bigint NOT NULL,
    kind text NOT NULL,
    data json NOT NULL,
    audio bytea
);
CREATE TABLE public.keys (
    id text NOT NULL,
    digest text NOT NULL,
    tenant text,
    scopes text NOT NULL,
    created_ms bigint NOT NULL,
    revoked_ms bigint
);
CREATE TABLE public.open_calls (
    id text NOT NULL,
    tenant text NOT NULL,
    beat bigint NOT NULL,
    tab json NOT NULL
);
CREATE TABLE public.outbox (
    id text NOT NULL,
    target text NOT NULL,
    body text NOT NULL,
    attempts bigint NOT NULL,
    due_ms bigint NOT NULL
);
CREATE TABLE public.totals (
    day date NOT NULL,
    tenant text NOT NULL,
    agent text NOT NULL,
    currency text NOT NULL,
    calls bigint NOT NULL,
    occupied_ms bigint NOT NULL,
    billed_ms bigint NOT NULL,
    micros bigint NOT NULL
);
INSERT INTO public.alembic_version VALUES ('0001');
INSERT INTO public.changes VALUES ('change_363acedd186e549afb99c723', 'test', 'key.created', 'acme', 'key_299fe7262d4a (read)', 1799181202318);
INSERT INTO public.charges VALUES ('ended', 'acme', 'default', '0.60', 'USD', 0, 1801439980000, 20000, 20000, 200000, '2027-01-31');
INSERT INTO public.charges VALUES ('ended', 'acme', 'default', '0.60', 'USD', 1, 1801439980000, 50000, 50000, 500000, '2027-02-01');
INSERT INTO public.contents VALUES ('ended', 'acme', 'default', 'c2a116aa910d147bd5bdacc2f1cc4430148955f450654ed756e9c93de1b1e1d2', NULL, 1799181202314, '{"model": "any", "store": true}');
INSERT INTO public.entries VALUES ('ended', 1, 5, 'message', '{"id": "m", "role": "user", "text": "Gr\u00fc\u00df dich.", "interrupted": false}', NULL);
INSERT INTO public.entries VALUES ('ended', 2, 5, 'audio', '{"channel": 0, "start": 0, "samples": 1}', '\x78016364000000040002');
INSERT INTO public.keys VALUES ('key_299fe7262d4a', '2bb80d537b1da3e38bd30361aa855686bde0eacd7162fef6a25fe97bf527a25b', 'acme', 'read', 1799181202317, NULL);
INSERT INTO public.open_calls VALUES ('open', 'acme', 0, '{"id": "open", "tenant": "acme", "agent": "default", "started_ms": 1801440009000, "rate": {"price_per_minute": "0.60", "currency": "USD", "increment_s": 0.001, "minimum_s": 0.0}, "spans": [[0, 2000]]}');
INSERT INTO public.outbox VALUES ('evt_657b8957e0c34d2dd570d9e5', '572c596e643f4eb1887fe3d4502c10afa212048a123c906162a8c229934696ad', '{"id":"evt_657b8957e0c34d2dd570d9e5","type":"call.ended","created_at":1799181202,"data":{"id":"ended","tenant":"acme","agent":"default","started_ms":1801439980000,"reason":"remote_hangup","occupied_ms":70000,"billed_ms":70000,"amount":"0.700000","currency":"USD"}}', 0, 1799181202321);
INSERT INTO public.totals VALUES ('2027-01-31', 'acme', 'default', 'USD', 1, 20000, 20000, 200000);
INSERT INTO public.totals VALUES ('2027-02-01', 'acme', 'default', 'USD', 0, 50000, 50000, 500000);
ALTER TABLE ONLY public.alembic_version
    ADD CONSTRAINT alembic_version_pkc PRIMARY KEY (version_num);
ALTER TABLE ONLY public.changes
    ADD CONSTRAINT changes_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.charges
    ADD CONSTRAINT charges_pkey PRIMARY KEY (call_id, number);
ALTER TABLE ONLY public.contents
    ADD CONSTRAINT contents_pkey PRIMARY KEY (call_id);
ALTER TABLE ONLY public.entries
    ADD CONSTRAINT entries_pkey PRIMARY KEY (call_id, number);
ALTER TABLE ONLY public.keys
    ADD CONSTRAINT keys_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.open_calls
    ADD CONSTRAINT open_calls_pkey PRIMARY KEY (id);
ALTER TABLE ONLY public.outbox
    ADD CONSTRAINT outbox_pkey PRIMARY KEY (id, target);
ALTER TABLE ONLY public.totals
    ADD CONSTRAINT totals_pkey PRIMARY KEY (day, tenant, agent, currency);
CREATE INDEX ix_changes_at_ms ON public.changes USING btree (at_ms);
CREATE INDEX ix_charges_day ON public.charges USING btree (day);
CREATE INDEX ix_charges_started_ms ON public.charges USING btree (started_ms);
CREATE INDEX ix_charges_tenant ON public.charges USING btree (tenant, started_ms);
CREATE INDEX ix_contents_handle ON public.contents USING btree (handle);
CREATE INDEX ix_contents_parent ON public.contents USING btree (parent);
CREATE INDEX ix_contents_written_ms ON public.contents USING btree (written_ms);
CREATE UNIQUE INDEX ix_keys_digest ON public.keys USING btree (digest);
CREATE INDEX ix_outbox_due_ms ON public.outbox USING btree (due_ms);
CREATE TRIGGER changes_no_delete BEFORE DELETE ON public.changes FOR EACH ROW EXECUTE FUNCTION public.refuse();
CREATE TRIGGER changes_no_update BEFORE UPDATE ON public.changes FOR EACH ROW EXECUTE FUNCTION public.refuse();
CREATE TRIGGER charges_no_delete BEFORE DELETE ON public.charges FOR EACH ROW EXECUTE FUNCTION public.refuse();
CREATE TRIGGER charges_no_update BEFORE UPDATE ON public.charges FOR EACH ROW EXECUTE FUNCTION public.refuse();
CREATE TABLE public.seats (
    call_id TEXT NOT NULL,
    tenant TEXT NOT NULL,
    machine TEXT NOT NULL,
    node TEXT,
    handle TEXT,
    taken BOOLEAN NOT NULL,
    PRIMARY KEY (call_id)
);
CREATE INDEX ix_seats_tenant ON public.seats (tenant);
CREATE TABLE public.short_keys (
    digest TEXT NOT NULL,
    tenant TEXT NOT NULL,
    maker TEXT NOT NULL,
    settings JSON NOT NULL,
    expires_ms BIGINT NOT NULL,
    starts_by_ms BIGINT NOT NULL,
    uses_left BIGINT,
    handles TEXT NOT NULL,
    PRIMARY KEY (digest)
);
CREATE INDEX ix_short_keys_expires_ms ON public.short_keys (expires_ms);
CREATE INDEX ix_short_keys_tenant ON public.short_keys (tenant);
