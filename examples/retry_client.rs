//! A tokio client that retries a flaky loopback service, with a timeout on each attempt and
//! jittered exponential backoff between attempts. The runtime is built without its time driver, so
//! every wait here is tourbillon's.
//!
//! `cargo run --release --example retry_client`

use std::collections::{HashMap, HashSet};
use std::error::Error;
use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpListener, TcpStream};
use tourbillon::{Handle, RejectReason, Scheduler, TimeoutError};

const ATTEMPT_TIMEOUT: Duration = Duration::from_millis(250);
const FIRST_BACKOFF: Duration = Duration::from_millis(10);
const MAX_ATTEMPTS: usize = 7;

/// How one request went, retries included.
#[derive(Default)]
struct Call {
    answer: Option<u32>,
    attempts: usize,
    timeouts: usize,
    backoffs: Vec<Duration>,
}

/// Asks for the square of `number` until the service answers or the attempts run out.
async fn call(timers: Handle, service: SocketAddr, number: u32) -> Result<Call, RejectReason> {
    let mut call = Call::default();
    let mut backoff = FIRST_BACKOFF;
    loop {
        call.attempts += 1;
        let started = timers.now();
        match timers.timeout(ATTEMPT_TIMEOUT, ask(service, number)).await {
            Ok(answer) => call.answer = answer.ok(),
            Err(TimeoutError::Rejected(reason)) => return Err(reason),
            Err(_elapsed) => {
                assert!(started.elapsed() >= ATTEMPT_TIMEOUT, "timed out early");
                call.timeouts += 1;
            }
        }
        if call.answer.is_some() || call.attempts == MAX_ATTEMPTS {
            return Ok(call);
        }
        call.backoffs.push(back_off(&timers, backoff).await?);
        backoff *= 2;
    }
}

/// Waits between one and two times `base`, so that clients that failed together do not come back
/// together. Returns the wait that was drawn.
async fn back_off(timers: &Handle, base: Duration) -> Result<Duration, RejectReason> {
    let started = timers.now();
    let drawn = base + timers.jitter(base);
    timers.sleep(drawn).await?;
    assert!((base..=base * 2).contains(&drawn), "jitter out of range");
    assert!(started.elapsed() >= drawn, "woke early");
    Ok(drawn)
}

async fn ask(service: SocketAddr, number: u32) -> io::Result<u32> {
    let mut stream = TcpStream::connect(service).await?;
    stream.write_u32(number).await?;
    stream.read_u32().await
}

// The rest is the service, and the checks.

const REQUESTS: u32 = 40;
/// The one request that the service never answers.
const HOPELESS: u32 = 13;

#[derive(Clone, Copy, PartialEq)]
enum Fault {
    Hang,
    Disconnect,
}

/// What goes wrong, in order, before the service answers for `number`.
fn faults(number: u32) -> &'static [Fault] {
    use Fault::{Disconnect, Hang};
    if number == HOPELESS {
        return &[Disconnect; MAX_ATTEMPTS];
    }
    match number % 4 {
        0 => &[],
        1 => &[Disconnect],
        2 => &[Hang],
        _ => &[Hang, Disconnect, Hang],
    }
}

async fn flaky_service(listener: TcpListener) -> io::Result<()> {
    let mut scripts = HashMap::new();
    let mut hung = Vec::new();
    loop {
        let (mut stream, _) = listener.accept().await?;
        let number = match stream.read_u32().await {
            // The client timed out before it had asked.
            Err(error) if error.kind() == ErrorKind::UnexpectedEof => continue,
            number => number?,
        };
        let script = scripts.entry(number).or_insert(faults(number).iter());
        match script.next() {
            Some(Fault::Hang) => hung.push(stream),
            Some(Fault::Disconnect) => drop(stream),
            None => stream.write_u32(number * number).await?,
        }
    }
}

fn check(number: u32, call: &Call) {
    if number == HOPELESS {
        assert_eq!((call.answer, call.attempts), (None, MAX_ATTEMPTS));
        return;
    }
    // Lower bounds only: on a busy machine a healthy attempt can time out too.
    let faults = faults(number);
    let hangs = faults.iter().filter(|&&fault| fault == Fault::Hang).count();
    assert_eq!(call.answer, Some(number * number));
    assert!(call.attempts > faults.len());
    assert!(call.timeouts >= hangs);
}

async fn run(timers: Handle) -> Result<(), Box<dyn Error>> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).await?;
    let service = listener.local_addr()?;
    tokio::spawn(flaky_service(listener));

    let tasks: Vec<_> = (0..REQUESTS)
        .map(|number| (number, tokio::spawn(call(timers.clone(), service, number))))
        .collect();

    println!("request  answer  attempts  timeouts  backoffs");
    let mut first_backoffs = Vec::new();
    for (number, task) in tasks {
        let call = task.await??;
        let answer = call.answer.map_or("none".to_owned(), |n| n.to_string());
        println!(
            "{number:7}  {answer:>6}  {:8}  {:8}  {:.1?}",
            call.attempts, call.timeouts, call.backoffs
        );
        check(number, &call);
        first_backoffs.extend(call.backoffs.first().copied());
    }

    let distinct = first_backoffs.iter().collect::<HashSet<_>>().len();
    assert!(distinct > first_backoffs.len() / 2, "retries in lockstep");
    Ok(())
}

fn main() -> Result<(), Box<dyn Error>> {
    // Async timers use no worker, so with a lazy start none is ever spawned.
    let scheduler = Scheduler::builder().lazy_start(true).build()?;
    let runtime = tokio::runtime::Builder::new_multi_thread()
        .enable_io()
        .build()?;
    runtime.block_on(run(scheduler.handle()))?;
    assert_eq!(scheduler.metrics().workers, 0);
    Ok(())
}
