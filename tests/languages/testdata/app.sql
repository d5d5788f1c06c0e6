-- The application that every worker of this suite serves. A batch arrives as files in a
-- folder, each holding one amount: 0, 1, 2 and so on, and then "total".
-- No key stops a duplicate row here. The fence alone does.
CREATE TABLE batch_parts (batch_id bigint NOT NULL, part bigint NOT NULL, amount bigint NOT NULL);
CREATE TABLE batch_totals (batch_id bigint NOT NULL, amount bigint NOT NULL);

CREATE TABLE batches (id bigint PRIMARY KEY, folder text NOT NULL, parts int NOT NULL);

-- The job commits or rolls back with the row that caused it.
CREATE FUNCTION import_batch() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
  PERFORM fenceq.enqueue_job('import_batch', to_jsonb(NEW));
  RETURN NULL;
END $$;
CREATE TRIGGER import_batch AFTER INSERT ON batches FOR EACH ROW EXECUTE FUNCTION import_batch();
