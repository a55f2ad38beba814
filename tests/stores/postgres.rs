//! PostgreSQL: opening, leases, and a database that fails.

use std::time::Duration;

use foldlog::store::{self, PostgresOptions, PostgresStore, Store, StoreError};
use futures_util::future::{join_all, try_join_all};
use tokio::net::TcpListener;

use crate::{
    cluster::{Cluster, PASSWORD, Schema, connect},
    support::{eventually, id, log, notes, put},
};

async fn open(url: &str, change: impl FnOnce(PostgresOptions) -> PostgresOptions) -> PostgresStore {
    PostgresStore::open_with(change(url.parse().unwrap())).await.unwrap()
}

fn owned_by(owner: &str) -> Result<u64, StoreError> {
    Err(StoreError::Owned { owner: owner.into() })
}

#[tokio::test]
async fn many_may_create_the_store_at_once_and_a_reader_never_does() {
    let Some(Schema { url, .. }) = &Schema::new().await else { return };
    for url in [url.clone(), url.replace("?", "_absent?")] {
        assert!(matches!(store::open_read_only(&url).await.err(), Some(StoreError::NoStore(_))));
    }
    let stores = try_join_all((0..8).map(|_| store::open(url))).await.unwrap();
    put(&stores[7], &id("chat"), &notes(0..2)).await;
    let reader = store::open_read_only(url).await.unwrap();
    assert_eq!(log(&reader, &id("chat")).await, Ok(notes(0..2)));
    assert_eq!(reader.acquire(&id("chat")).await, Err(StoreError::ReadOnly));
    assert_eq!(reader.delete(&id("chat")).await, Err(StoreError::ReadOnly));
}

#[tokio::test]
async fn newer_tables_and_those_of_another_program_are_refused_untouched() {
    for (sql, refusal) in [
        ("CREATE TABLE foldlog_format AS SELECT 99 AS version", "its format is version 99"),
        ("CREATE TABLE foldlog_format (name text)", "not a foldlog store"),
        ("CREATE TABLE foldlog_events (name text)", "not a foldlog store"),
    ] {
        let Some(Schema { url, .. }) = &Schema::new().await else { return };
        let db = connect(url).await;
        db.batch_execute(sql).await.unwrap();
        let error = PostgresStore::open(url).await.unwrap_err().to_string();
        assert!(error.contains(refusal), "{error}");
        assert_eq!(db.execute("SELECT FROM pg_tables WHERE schemaname = current_schema()", &[]).await.unwrap(), 1);
    }
}

#[tokio::test]
async fn a_session_has_one_owner_until_it_is_released() {
    let Some(Schema { url, .. }) = &Schema::new().await else { return };
    let named = async |name| open(url, |options| options.owner(name).lease(Duration::from_secs(600))).await;
    let (first, namesake, second, chat) =
        (named("first").await, named("first").await, named("second").await, id("chat"));
    let old = first.acquire(&chat).await.unwrap();
    let epoch = first.clone().acquire(&chat).await.unwrap();
    first.release(&chat, old).await.unwrap();
    assert_eq!(second.acquire(&chat).await, owned_by("first"));
    assert_eq!(namesake.acquire(&chat).await, owned_by("first"));
    first.append(&chat, epoch, &notes(0..1), None).await.unwrap();

    first.release(&chat, epoch).await.unwrap();
    second.acquire(&chat).await.unwrap();
    assert_eq!(first.append(&chat, epoch, &notes(1..2), None).await, Err(StoreError::Fenced));
    assert_eq!(first.acquire(&chat).await, owned_by("second"));
}

#[tokio::test]
async fn of_those_who_ask_at_once_one_becomes_the_owner() {
    let Some(Schema { url, .. }) = &Schema::new().await else { return };
    let rivals = try_join_all((0..4).map(|_| PostgresStore::open(url))).await.unwrap();
    for chat in (0..20).map(|n| id(n.to_string())) {
        let answers = join_all(rivals.iter().map(|rival| rival.acquire(&chat))).await;
        let refused = answers.iter().filter(|answer| matches!(answer, Err(StoreError::Owned { .. })));
        assert_eq!(refused.count(), 3, "{answers:?}");
    }
}

#[tokio::test]
async fn leases_are_renewed_together_while_their_owner_lives_and_lapse_after() {
    let Some(Schema { url, .. }) = &Schema::new().await else { return };
    let owner = PostgresStore::open(&format!("{url}&foldlog_lease=0.6")).await.unwrap();
    let (heir, db, chat) = (PostgresStore::open(url).await.unwrap(), connect(url).await, id("chat"));
    let epoch = owner.acquire(&chat).await.unwrap();
    owner.acquire(&id("other")).await.unwrap();
    db.batch_execute("CREATE TABLE began AS SELECT max(lease_ends) AS ends FROM foldlog_sessions").await.unwrap();
    let renewed = "SELECT FROM foldlog_sessions, began WHERE lease_ends > ends + interval '0.6s'";
    eventually(async || (db.execute(renewed, &[]).await.unwrap() == 2).then_some(())).await;

    drop(owner);
    let taken = eventually(async || heir.acquire(&chat).await.ok()).await;
    assert_eq!(heir.append(&chat, epoch, &notes(0..1), None).await, Err(StoreError::Fenced));
    assert_eq!(heir.append(&chat, taken, &notes(0..1), None).await, Ok(()));
}

#[tokio::test]
async fn a_locked_session_fails_alone_and_goes_on_afterwards() {
    let Some(Schema { url, .. }) = &Schema::new().await else { return };
    let (store, db) = (open(url, |options| options.timeout(Duration::from_secs(4))).await, connect(url).await);
    let chats = [id("free"), id("locked"), id("also free"), id("taken")];
    let epochs = try_join_all(chats.iter().map(|chat| store.acquire(chat))).await.unwrap();
    store.acquire(&chats[3]).await.unwrap();
    db.batch_execute("BEGIN; SELECT FROM foldlog_sessions WHERE id = 'locked' FOR UPDATE").await.unwrap();
    let events = notes(0..2);
    let outcomes = join_all(chats.iter().zip(&epochs).map(|(chat, epoch)| store.append(chat, *epoch, &events, None)));
    assert_eq!(outcomes.await, [Ok(()), Err(StoreError::Locked), Ok(()), Err(StoreError::Fenced)]);
    db.batch_execute("ROLLBACK").await.unwrap();
    assert_eq!(store.append(&chats[1], epochs[1], &events, None).await, Ok(()));
}

#[tokio::test]
async fn a_database_that_is_down_or_read_only_says_so_and_the_store_goes_on_after() {
    let Some(cluster) = Cluster::new() else { return };
    // With these, a commit that did not ask for a sync would be lost in the crash.
    cluster.start("-c synchronous_commit=off -c wal_writer_delay=10s");
    let (store, chat) = (PostgresStore::open(&cluster.url()).await.unwrap(), id("chat"));
    let epoch = store.acquire(&chat).await.unwrap();
    store.append(&chat, epoch, &notes(0..1), None).await.unwrap();
    let append = async || store.append(&chat, epoch, &notes(1..2), None).await;

    cluster.crash();
    assert!(matches!(append().await, Err(StoreError::Unavailable(_))));
    assert!(matches!(log(&store, &chat).await, Err(StoreError::Unavailable(_))));

    cluster.start("-c default_transaction_read_only=on");
    assert_eq!(append().await, Err(StoreError::ReadOnly));
    assert_eq!(eventually(async || log(&store, &chat).await.ok()).await, notes(0..1));

    cluster.crash();
    cluster.start("");
    assert_eq!(append().await, Ok(()));
}

#[tokio::test]
async fn a_silent_server_is_given_up_on() {
    let silent = TcpListener::bind("127.0.0.1:0").await.unwrap();
    let options: PostgresOptions = format!("postgres://me@{}", silent.local_addr().unwrap()).parse().unwrap();
    let error = PostgresStore::open_with(options.timeout(Duration::from_millis(100))).await.unwrap_err();
    assert_eq!(error, StoreError::Unavailable("the database did not answer in 100ms".into()));
}

#[test]
fn a_url_that_cannot_be_read_is_not_quoted() {
    for url in [
        "postgres://me:hunter2@127.0.0.1:port/chats",
        "postgres://me:a@hunter2@127.0.0.1/chats",
        "postgres://me:a?hunter2=b@127.0.0.1/chats",
        "postgres://me:hunter2/chats",
        "postgres://me:hunter2@127.0.0.1/chats?sslmode=hunter2",
        "postgres://127.0.0.1/chats?password=hunter2&foldlog_lease=-1",
        "host=127.0.0.1 password=hunter2",
    ] {
        let error = url.parse::<PostgresOptions>().unwrap_err();
        assert!(matches!(&error, StoreError::Location(why) if !why.contains("hunter2")), "{error}");
    }
    let options: PostgresOptions = "PostgreSQL://me:hunter2@127.0.0.1/chats?password=hunter2".parse().unwrap();
    assert!(!format!("{options:?}").contains("hunter2"));
}

/// Makes `NAME.crt` and `NAME.key` in the cluster's folder.
fn certify(cluster: &Cluster, name: &str, more: &str) {
    let args = format!(
        "req -x509 -newkey ec -pkeyopt ec_paramgen_curve:P-256 -nodes -days 2 -subj /CN={name} \
         -keyout {name}.key -out {name}.crt {more}"
    );
    crate::support::run(cluster.command("openssl").args(args.split_whitespace()));
}

#[tokio::test]
async fn tls_follows_sslmode_and_no_error_has_the_password() {
    let Some(cluster) = Cluster::new() else { return };
    let signed = "-CA authority.crt -CAkey authority.key -addext basicConstraints=CA:FALSE";
    certify(&cluster, "authority", "");
    certify(&cluster, "stranger", "");
    certify(&cluster, "server", &format!("{signed} -addext subjectAltName=DNS:localhost"));
    certify(&cluster, "foldlog", signed);
    let attempt = async |url: &str, query: &str| {
        let folder = cluster.file("").display().to_string();
        let opened = PostgresStore::open(&format!("{url}?{}", query.replace("./", &folder))).await;
        assert!(!format!("{opened:?}").contains(PASSWORD));
        opened.map_or_else(|error| error.to_string(), |_| "connected".into())
    };
    let (by_address, by_name) = (&cluster.url(), &cluster.url().replace("127.0.0.1", "localhost"));

    cluster.start("");
    assert_eq!(attempt(by_address, "").await, "connected");
    assert!(attempt(by_address, "sslmode=require").await.contains("does not support TLS"));
    cluster.crash();

    let rules = "hostssl template1 all 127.0.0.1/32 cert\nhostssl all all 127.0.0.1/32 password\n";
    std::fs::write(cluster.file("data/pg_hba.conf"), rules).unwrap();
    cluster.start(
        "-c ssl=on -c ssl_cert_file=../server.crt -c ssl_key_file=../server.key -c ssl_ca_file=../authority.crt",
    );
    let by_certificate = &by_name.replace("/postgres", "/template1");
    for (url, query, expected) in [
        (by_address, "", "connected"),
        (by_address, "sslmode=require", "connected"),
        (by_address, "sslmode=disable", "no encryption"),
        (by_address, "sslmode=verify-ca&sslrootcert=./authority.crt", "connected"),
        (by_address, "sslmode=verify-full&sslrootcert=./authority.crt", "not valid for name"),
        (by_name, "sslmode=verify-full&sslrootcert=./authority.crt", "connected"),
        (by_name, "sslmode=verify-full&sslrootcert=./stranger.crt", "UnknownIssuer"),
        (by_name, "sslmode=verify-ca&sslrootcert=./stranger.crt", "UnknownIssuer"),
        (by_name, "sslmode=require&sslrootcert=./stranger.crt", "UnknownIssuer"),
        (by_name, "sslmode=verify-full", "invalid peer certificate"),
        (by_name, "sslrootcert=system", "invalid peer certificate"),
        (by_name, "sslmode=verify-full&sslrootcert=./absent.crt", "sslrootcert: "),
        (by_name, "sslmode=verify-full&sslrootcert=./server.key", "holds no certificate"),
        (by_certificate, "sslmode=require", "requires a valid client certificate"),
        (by_certificate, "sslmode=require&sslcert=./foldlog.crt&sslkey=./foldlog.key", "connected"),
        (&by_name.replace(PASSWORD, &format!("{PASSWORD}-not")), "", "password authentication failed"),
    ] {
        let outcome = attempt(url, query).await;
        assert!(outcome.contains(expected), "{query}: {outcome}");
    }
}
