-- Format version 4. Every table is append-only: `migration.complete_schema` adds triggers that refuse changes.

CREATE TABLE IF NOT EXISTS events (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    who TEXT NOT NULL,
    kind TEXT NOT NULL,  -- created, migrated, budget, attached, added, window, corrected, retired
    detail TEXT NOT NULL  -- JSON
);

CREATE TABLE IF NOT EXISTS batches (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    who TEXT NOT NULL,
    request_id TEXT,
    keys BLOB,  -- with a request_id, the keys of its queries end to end
    names TEXT,  -- and their names, as JSON
    answered INTEGER NOT NULL,
    stop_kind TEXT,  -- the error that ended the batch early
    stop_message TEXT,
    entries INTEGER,  -- the rows that it added to `answers`. Null in format 1
    share REAL,  -- of the budget, that its asker was allowed in all
    UNIQUE (who, request_id)
);

-- The batches that jobs sent.
CREATE TABLE IF NOT EXISTS runs (
    batch INTEGER PRIMARY KEY,
    job TEXT NOT NULL,
    number INTEGER NOT NULL,
    work TEXT NOT NULL,  -- a hash of the queries, their names and the cap
    spent_before INTEGER NOT NULL,
    champion TEXT,
    max_spend INTEGER,  -- not known before format 3
    is_baseline INTEGER NOT NULL,  -- 1 for the champion's slices, which follow a run that failed
    purposes TEXT NOT NULL,  -- JSON: for each query, a list of the fields of `_answers.runs.Purpose`
    stopped_by TEXT,  -- max_spend, share, budget or other
    nats_before REAL  -- null before format 4
);
CREATE INDEX IF NOT EXISTS runs_of_a_job ON runs (job, number);

CREATE TABLE IF NOT EXISTS answers (
    id INTEGER PRIMARY KEY,
    batch INTEGER NOT NULL,
    key BLOB,  -- a hash of the query. Null if a stop left it with checks but no answer
    query TEXT NOT NULL,
    last_check INTEGER NOT NULL,
    board TEXT,
    label TEXT,
    value REAL,
    low REAL,
    high REAL,
    verdict TEXT,
    range_low REAL,
    range_high REAL,
    decision TEXT,
    note TEXT,
    groups TEXT,  -- JSON: the groups' names, the fields that differ as columns, and those that they share
    guess REAL,
    spent INTEGER,
    name TEXT,
    kind TEXT,
    gate_limit REAL,
    direction TEXT,
    withheld INTEGER,  -- 1 if it left out too many rows for a decision
    sources TEXT,  -- JSON: see `_mechanisms.plans.Sources.to_data`. Null in format 1
    edition TEXT,  -- see `_query.identity.Editions`. Its key is the hash of its query, this and its periods
    resolution REAL,
    first_period INTEGER,  -- null if the study had only its first
    last_period INTEGER,
    drifts INTEGER,
    numbers BLOB  -- float64: the groups' values, lows and highs, unless `groups` has them, and any other guesses
);
CREATE INDEX IF NOT EXISTS submissions ON answers (board) WHERE board IS NOT NULL;
CREATE INDEX IF NOT EXISTS spent_answers ON answers (id) WHERE spent > 0;

-- What the accountant released in one batch of the default mechanism, and the account after it.
CREATE TABLE IF NOT EXISTS rounds (
    id INTEGER PRIMARY KEY,
    time TEXT NOT NULL,
    who TEXT NOT NULL,
    request_id TEXT,
    rule INTEGER NOT NULL,  -- the version of the intervals and prices
    kind TEXT NOT NULL,  -- batch, last, failed, abandoned, or migrated for the account that an earlier format left
    paid REAL NOT NULL,  -- in the study's whole life, like `batches`
    price REAL NOT NULL,  -- its own part of that
    batches INTEGER NOT NULL,
    memory TEXT NOT NULL,  -- JSON: what the mechanism has learnt
    first_check INTEGER NOT NULL,
    checks INTEGER NOT NULL,
    work BLOB,  -- a hash of its queries
    formulas TEXT,  -- JSON: each formula, its number of means and its checks
    expressions TEXT,  -- a line of JSON for each
    -- Each of these BLOBs is some LZ4 blocks. Before each come its lengths unpacked and packed, as uint32.
    measures BLOB,  -- for each, five float64: the lines of its value, its slice and its groups, or -1, and its range
    columns BLOB,  -- for each mean, an int32: its place among the measures' groups, less that of the one before
    means BLOB,  -- a table of `_core.tables.Means`
    ends BLOB,  -- float64: the least that each check's statistic can be, and then the most
    screens TEXT,  -- JSON: the checks that claim nothing
    claims BLOB  -- a table of `_core.tables.Claims`: the menus, the outcomes and the price
);
CREATE INDEX IF NOT EXISTS rounds_by_check ON rounds (first_check);
CREATE INDEX IF NOT EXISTS rounds_by_work ON rounds (work);
CREATE INDEX IF NOT EXISTS abandoned_rounds ON rounds (id) WHERE kind = 'abandoned';
CREATE INDEX IF NOT EXISTS prices ON rounds (who, price);

-- Where a round has each statistic's claims, so that they can be used again.
CREATE TABLE IF NOT EXISTS claims (
    number INTEGER PRIMARY KEY,  -- of the round's first check. Formats 2 and 3 left a row for each check
    round INTEGER NOT NULL,
    keys BLOB,  -- end to end, hashes of what was checked, and how
    places BLOB  -- int32: `_mechanisms.plans.Index.places`
);

CREATE TABLE IF NOT EXISTS spent_claims (
    number INTEGER PRIMARY KEY,
    round INTEGER NOT NULL,
    cause TEXT NOT NULL  -- where its guess came from
);

-- Checks under the lectures' rule, which format 1 used for every mechanism.
CREATE TABLE IF NOT EXISTS band_checks (
    number INTEGER PRIMARY KEY,
    who TEXT NOT NULL,
    request_id TEXT,
    key BLOB UNIQUE,  -- a hash of what was checked, and how. Null for an error
    floor INTEGER NOT NULL,
    guess INTEGER NOT NULL,
    least INTEGER NOT NULL,
    most INTEGER NOT NULL,
    cells INTEGER NOT NULL,
    charge REAL NOT NULL,
    verdict TEXT NOT NULL,
    cell INTEGER,
    cost REAL,  -- the log of the number of outcomes, if the check was spent
    cause TEXT,  -- and where its guess came from
    lesson TEXT,  -- the mean as JSON, if a guesser learnt from it
    measure TEXT,  -- JSON. Null in format 1
    time TEXT  -- null in format 2
);
CREATE INDEX IF NOT EXISTS spent_band_checks ON band_checks (number) WHERE cost IS NOT NULL;

CREATE TABLE IF NOT EXISTS models (
    digest TEXT PRIMARY KEY,
    data BLOB NOT NULL
);

CREATE TABLE IF NOT EXISTS releases (
    id INTEGER PRIMARY KEY,
    key BLOB NOT NULL UNIQUE,  -- a hash of the terms and the queries
    time TEXT NOT NULL,
    who TEXT NOT NULL,
    epsilon REAL NOT NULL,
    terms TEXT NOT NULL,  -- JSON, like the next two
    queries TEXT NOT NULL,
    result TEXT NOT NULL
);
