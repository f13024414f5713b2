-- Small texts in named lists, which are changed on a condition.
CREATE TABLE records (list TEXT NOT NULL, name TEXT NOT NULL, value TEXT NOT NULL, PRIMARY KEY (list, name)) STRICT, WITHOUT ROWID;
