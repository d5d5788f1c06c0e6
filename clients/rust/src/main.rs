//! A fenceq worker on tokio-postgres, to copy. It runs one job at a time: see docs/languages.md.

mod tls;

use std::{
    cell::Cell, env, future::poll_fn, ops::Deref, path::Path, process, sync::Arc, time::Duration,
};

use serde_json::Value;
use tokio::signal::unix::{signal, SignalKind};
use tokio::sync::{watch, Notify};
use tokio::time::{sleep, timeout, Instant};
use tokio_postgres::{AsyncMessage, Client, Error, Transaction};

type Result<T, E = Box<dyn std::error::Error>> = std::result::Result<T, E>;

const KINDS: &[&str] = &["import_batch"];

/// One claim of a job. Its epoch is never replaced.
struct Job {
    id: i64,
    epoch: i64,
    args: Value,
    last_checkpoint: Option<Value>,
}

impl Job {
    /// Opens a transaction behind the fence. Write in it, then commit it.
    async fn checkpoint<'a>(&self, db: &'a mut Client, state: Value) -> Result<Fenced<'a>> {
        let tx = db.transaction().await?;
        let fence = "SELECT fenceq.checkpoint_job($1, $2, $3)";
        tx.execute(fence, &[&self.id, &self.epoch, &state]).await?;
        Ok(Fenced(tx))
    }

    /// Like `checkpoint`, and the commit finishes the job.
    async fn finish<'a>(&self, db: &'a mut Client) -> Result<Fenced<'a>> {
        let tx = db.transaction().await?;
        let fence = "SELECT fenceq.finish_job($1, $2)";
        tx.execute(fence, &[&self.id, &self.epoch]).await?;
        Ok(Fenced(tx))
    }

    /// Renews until that fails. `side` is a second connection, so that a renewal never joins
    /// the handler's transaction.
    async fn renew(&self, side: &Client, lease: Duration) -> Result<()> {
        loop {
            sleep(lease / 3).await;
            let renew = "SELECT fenceq.renew_job($1, $2)";
            side.execute(renew, &[&self.id, &self.epoch]).await?;
        }
    }

    async fn fail(&self, db: &Client, error: &str) -> Result<u64, Error> {
        let text = error.replace('\0', "\u{fffd}"); // PostgreSQL's text holds no NUL
        let fail = "SELECT fenceq.fail_job($1, $2, $3)";
        db.execute(fail, &[&self.id, &self.epoch, &text]).await
    }

    async fn release(&self, db: &Client) -> Result<u64, Error> {
        let release = "SELECT fenceq.release_job($1, $2)";
        db.execute(release, &[&self.id, &self.epoch]).await
    }
}

/// A transaction that has passed the fence.
struct Fenced<'a>(Transaction<'a>);

impl<'a> Deref for Fenced<'a> {
    type Target = Transaction<'a>;

    fn deref(&self) -> &Self::Target {
        &self.0
    }
}

impl Fenced<'_> {
    /// After an error that the handler has swallowed, COMMIT would roll back and report success.
    /// Any other statement fails then.
    async fn commit(self) -> Result<(), Error> {
        self.0.batch_execute("SELECT").await?;
        self.0.commit().await
    }
}

/// An error with its causes. From tokio-postgres 0.7.15, a server's error alone prints as "db error".
fn describe(error: &dyn std::error::Error) -> String {
    let text = error.to_string();
    match error.source().map(describe) {
        Some(cause) if !text.contains(&cause) => format!("{text}: {cause}"),
        _ => text,
    }
}

/// The example handler. A handler ends by committing `job.finish`, or with an error.
async fn import_batch(job: &Job, db: &mut Client) -> Result<()> {
    let batch = job.args["id"].as_i64().ok_or("args lack an id")?;
    let parts = job.args["parts"].as_i64().ok_or("args lack parts")?;
    let folder = Path::new(job.args["folder"].as_str().ok_or("args lack a folder")?);
    let done = job.last_checkpoint.as_ref().and_then(Value::as_i64);
    for part in done.unwrap_or(0)..parts {
        let amount = await_amount(&folder.join(part.to_string())).await?;
        let tx = job.checkpoint(db, (part + 1).into()).await?;
        let insert = "INSERT INTO batch_parts VALUES ($1, $2, $3)";
        tx.execute(insert, &[&batch, &part, &amount]).await?;
        tx.commit().await?;
    }
    let amount = await_amount(&folder.join("total")).await?; // slow work, with no transaction open
    let tx = job.finish(db).await?;
    let insert = "INSERT INTO batch_totals VALUES ($1, $2)";
    tx.execute(insert, &[&batch, &amount]).await?;
    Ok(tx.commit().await?)
}

async fn await_amount(file: &Path) -> Result<i64> {
    while !file.exists() {
        sleep(Duration::from_millis(50)).await;
    }
    let text = std::fs::read_to_string(file)?;
    let amount = text.trim().parse();
    Ok(amount.map_err(|_| format!("not an amount: {text}"))?)
}

/// The label of this worker's claims and reports.
fn owner() -> String {
    format!("rust:{}", process::id())
}

/// This worker's row in the view `workers`.
struct Report {
    instance: String, // tells apart the workers that share a label
    running: Cell<i32>,
}

impl Report {
    /// No work depends on a report, so a failure is only logged.
    async fn send(&self, db: &Client, stopped: bool) {
        let report = "SELECT fenceq.report_worker($1, kinds => $2, version => $3, running => $4,
                                                  concurrency => 1, instance => $5, stopped => $6)";
        let (version, running) = (env!("CARGO_PKG_VERSION"), self.running.get());
        let sent = db
            .execute(
                report,
                &[
                    &owner(),
                    &KINDS,
                    &version,
                    &running,
                    &self.instance,
                    &stopped,
                ],
            )
            .await;
        if let Err(error) = sent {
            eprintln!("cannot report this worker: {}", describe(&error));
        }
    }

    async fn repeat(&self, db: &Client) -> Result<()> {
        loop {
            self.send(db, false).await;
            sleep(Duration::from_secs(10)).await;
        }
    }
}

struct Worker {
    db: Client,
    side: Client,
    lease: Duration,
    stopping: watch::Receiver<bool>,
}

impl Worker {
    async fn claim(&self) -> Result<Option<Job>> {
        let owner = owner();
        // tokio-postgres has no type for an interval.
        let claim = "SELECT job_id, epoch, args, checkpoint
                     FROM fenceq.claim_job($1, lease => make_interval(secs => $2), kinds => $3)";
        let lease = self.lease.as_secs_f64();
        let row = self.db.query_opt(claim, &[&owner, &lease, &KINDS]).await?;
        Ok(row.map(|row| Job {
            id: row.get("job_id"),
            epoch: row.get("epoch"),
            args: row.get("args"),
            last_checkpoint: row.get("checkpoint"),
        }))
    }

    async fn work(&mut self, job: Job) -> Result<()> {
        // The first to end drops the others. A dropped handler's transaction rolls back.
        let ended = tokio::select! {
            result = import_batch(&job, &mut self.db) => Some(result),
            result = job.renew(&self.side, self.lease) => Some(result),
            _ = self.stopping.changed() => None,
        };
        let recorded = match ended {
            Some(Ok(())) => return Ok(()),
            // If the error was a lost lease, the fence refuses this too.
            Some(Err(error)) => job.fail(&self.db, &describe(&*error)).await,
            None => job.release(&self.db).await,
        };
        let Err(error) = recorded else { return Ok(()) };
        match error.as_db_error().map(|e| (e.code().code(), e.detail())) {
            Some(("QF001", Some(verdict))) => eprintln!("job {}: lease lost: {verdict}", job.id),
            Some(("QF002", _)) => {} // our own finish has committed
            _ => return Err(error.into()),
        }
        Ok(())
    }

    async fn run(&mut self, poll: Duration, wake: &Notify, report: &Report) -> Result<()> {
        self.side.batch_execute("LISTEN fenceq").await?;
        while !*self.stopping.borrow() {
            if let Some(job) = self.claim().await? {
                report.running.set(1);
                self.work(job).await?;
                report.running.set(0);
                continue;
            }
            let next =
                "SELECT date_part('epoch', fenceq.next_due(kinds => $1) - clock_timestamp())";
            let due: Option<f64> = self.db.query_one(next, &[&KINDS]).await?.get(0);
            let idle = due.map_or(poll, |s| Duration::from_secs_f64(s.max(0.05)).min(poll));
            tokio::select! {
                _ = sleep(idle) => {}
                _ = wake.notified() => {}
                _ = self.stopping.changed() => {}
            }
        }
        Ok(())
    }
}

/// Fires schedules and prunes old jobs, until that fails. It has a connection of its own, so that
/// it neither waits for a job nor holds up a renewal.
async fn keep_house(db: &Client) -> Result<()> {
    let mut maintain_at = Instant::now();
    loop {
        if Instant::now() >= maintain_at {
            let maintain = "SELECT FROM fenceq.maintain() WHERE more";
            if db.query(maintain, &[]).await?.is_empty() {
                maintain_at = Instant::now() + Duration::from_secs(60);
            }
        }
        let fire = "SELECT date_part('epoch', least(fenceq.fire_schedules(), '1 s'))";
        let rest = db.query_one(fire, &[]).await?.get(0);
        sleep(Duration::from_secs_f64(rest)).await;
    }
}

async fn connect(wake: Arc<Notify>) -> Result<Client> {
    let url = env::var("DATABASE_URL").map_err(|_| "set DATABASE_URL")?;
    let (client, mut connection) = tokio_postgres::connect(&url, tls::Tls::from_env()?).await?;
    // Awaiting the connection, as usual, would throw its notifications away.
    tokio::spawn(async move {
        while let Some(message) = poll_fn(|cx| connection.poll_message(cx)).await {
            match message {
                Ok(AsyncMessage::Notification(n)) if n.payload() == "default" => wake.notify_one(),
                Ok(_) => {}
                Err(error) => {
                    eprintln!("a connection to the database broke: {}", describe(&error));
                    process::exit(1);
                }
            }
        }
    });
    Ok(client)
}

fn seconds(name: &str, default: f64) -> Result<Duration> {
    let value = env::var(name).map_or(Ok(default), |text| text.parse())?;
    Ok(Duration::try_from_secs_f64(value)?)
}

async fn run() -> Result<()> {
    let (stop, stopping) = watch::channel(false);
    let mut terminate = signal(SignalKind::terminate())?;
    tokio::spawn(async move {
        tokio::select! { _ = terminate.recv() => {}, _ = tokio::signal::ctrl_c() => {} }
        stop.send_replace(true);
    });

    let wake = Arc::new(Notify::new());
    let poll = seconds("POLL_SECONDS", 1.0)?;
    let mut worker = Worker {
        db: connect(wake.clone()).await?,
        side: connect(wake.clone()).await?,
        lease: seconds("LEASE_SECONDS", 30.0)?,
        stopping,
    };
    let chores = connect(wake.clone()).await?;
    let random = "SELECT gen_random_uuid()::text";
    let report = Report {
        instance: chores.query_one(random, &[]).await?.get(0),
        running: Cell::new(0),
    };
    let result = tokio::select! {
        result = worker.run(poll, &wake, &report) => result,
        result = keep_house(&chores) => result,
        result = report.repeat(&chores) => result,
    };
    let _ = timeout(Duration::from_secs(1), report.send(&chores, true)).await;
    result
}

#[tokio::main(flavor = "current_thread")]
async fn main() {
    if let Err(error) = run().await {
        eprintln!("{}", describe(&*error));
        process::exit(1);
    }
}
