//! A one-thread `mio` echo server that closes idle connections. A `Driver` shares the event loop,
//! and each connection has a `Group` for its tasks, which end when it does: an idle `Timer` that is
//! pushed back whenever bytes arrive, and a periodic task that counts the time to be billed.
//!
//! 500 clients connect over loopback. Half keep talking and must stay connected; half say nothing
//! and must be closed on time. Both ends are in this process, which therefore opens a little over
//! 1,000 files: where `ulimit -n` is below 1024, raise it first.
//!
//! `cargo run --release --example echo_server`

use std::collections::HashMap;
use std::error::Error;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{self, Ipv4Addr, SocketAddr};
use std::sync::mpsc::{self, Receiver, Sender};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use mio::net::{TcpListener, TcpStream};
use mio::{Events, Interest, Poll, Token, Waker};
use tourbillon::{Driver, Group, Scheduler, Timer};

const IDLE_TIMEOUT: Duration = Duration::from_secs(1);
const BILL_EVERY: Duration = Duration::from_millis(250);
/// A burst of timeouts is spread over several turns, so that it cannot starve the sockets.
const BUDGET: Duration = Duration::from_micros(500);

const LISTENER: Token = Token(usize::MAX);
const WAKER: Token = Token(usize::MAX - 1);

/// What a task asks of the loop. Tasks are `Send + 'static`, so they cannot borrow the server.
#[derive(Clone, Copy)]
enum Command {
    CloseIdle(Token),
    Bill(Token),
    Stop,
}

#[derive(Default)]
struct Totals {
    accepted: usize,
    closed_idle: usize,
    billed: Duration,
    turns: usize,
}

struct Server {
    poll: Poll,
    driver: Driver,
    listener: TcpListener,
    connections: HashMap<Token, Connection>,
    commands: Sender<Command>,
    inbox: Receiver<Command>,
    totals: Totals,
}

impl Server {
    fn bind(address: SocketAddr) -> Result<Server, Box<dyn Error>> {
        let poll = Poll::new()?;
        let mut listener = TcpListener::bind(address)?;
        poll.registry()
            .register(&mut listener, LISTENER, Interest::READABLE)?;
        // When a task becomes due sooner than the loop meant to wake, this cuts its sleep short.
        let waker = Waker::new(poll.registry(), WAKER)?;
        let driver =
            Scheduler::builder().build_driver(move || waker.wake().expect("wake the loop"))?;
        let (commands, inbox) = mpsc::channel();
        Ok(Server {
            poll,
            driver,
            listener,
            connections: HashMap::new(),
            commands,
            inbox,
            totals: Totals::default(),
        })
    }

    fn run(mut self) -> io::Result<Totals> {
        let mut events = Events::with_capacity(1024);
        loop {
            self.totals.turns += 1;
            match self.poll.poll(&mut events, self.driver.next_timeout()) {
                Err(error) if error.kind() == ErrorKind::Interrupted => continue,
                polled => polled?,
            }

            // Sockets come first: bytes that have arrived save a connection whose time is up.
            for event in &events {
                match event.token() {
                    LISTENER => self.accept()?,
                    WAKER => {}
                    token => self.serve(token),
                }
            }

            self.driver.run_for(BUDGET);
            for command in self.inbox.try_iter() {
                match command {
                    Command::CloseIdle(token) => {
                        self.connections.remove(&token);
                        self.totals.closed_idle += 1;
                    }
                    Command::Bill(token) if self.connections.contains_key(&token) => {
                        self.totals.billed += BILL_EVERY;
                    }
                    // It ran in the same turn in which its connection was closed.
                    Command::Bill(_) => {}
                    Command::Stop => return Ok(self.totals),
                }
            }
        }
    }

    fn accept(&mut self) -> io::Result<()> {
        while let Some((mut stream, _)) = unless_blocked(self.listener.accept())? {
            let token = Token(self.totals.accepted);
            self.totals.accepted += 1;
            let interest = Interest::READABLE | Interest::WRITABLE;
            self.poll
                .registry()
                .register(&mut stream, token, interest)?;

            let tasks = self.driver.group();
            let idle = tasks.timer(self.sender_of(Command::CloseIdle(token)))?;
            let bill = self.sender_of(Command::Bill(token));
            tasks.schedule_at_fixed_rate(BILL_EVERY, BILL_EVERY, bill)?;
            idle.arm(IDLE_TIMEOUT);
            let connection = Connection {
                stream,
                unsent: Vec::new(),
                idle,
                _tasks: tasks,
            };
            self.connections.insert(token, connection);
        }
        Ok(())
    }

    /// A task that gives the loop `command` each time that it runs.
    fn sender_of(&self, command: Command) -> impl FnMut() + Send + use<> {
        let commands = self.commands.clone();
        move || commands.send(command).expect("the loop is running")
    }

    fn serve(&mut self, token: Token) {
        let Some(connection) = self.connections.get_mut(&token) else {
            return;
        };
        if connection.echo().is_err() {
            // Dropping the connection closes its socket and cancels the tasks of its group.
            self.connections.remove(&token);
        }
    }
}

struct Connection {
    stream: TcpStream,
    unsent: Vec<u8>,
    idle: Timer,
    _tasks: Group,
}

impl Connection {
    /// Echoes until the socket would block. Any error, the end of input included, ends it.
    fn echo(&mut self) -> io::Result<()> {
        let mut buffer = [0; 4096];
        loop {
            while !self.unsent.is_empty() {
                match unless_blocked(self.stream.write(&self.unsent))? {
                    Some(sent) => drop(self.unsent.drain(..sent)),
                    None => return Ok(()),
                }
            }
            match unless_blocked(self.stream.read(&mut buffer))? {
                Some(0) => return Err(ErrorKind::UnexpectedEof.into()),
                Some(received) => self.unsent.extend_from_slice(&buffer[..received]),
                None => return Ok(()),
            }
            self.idle.arm(IDLE_TIMEOUT);
        }
    }
}

fn unless_blocked<T>(result: io::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(None),
        other => other.map(Some),
    }
}

// The rest is the clients, and the checks.

const CLIENTS_OF_EACH_KIND: usize = 250;
const TALK_FOR: Duration = Duration::from_secs(3);
const TALK_EVERY: Duration = Duration::from_millis(100);
/// Generous, because it includes waking 250 client threads on a machine that may be busy.
const ALLOWED_LATENESS: Duration = Duration::from_secs(1);
const PATIENCE: Duration = Duration::from_secs(10);

fn connect(address: SocketAddr) -> io::Result<net::TcpStream> {
    let stream = net::TcpStream::connect(address)?;
    stream.set_read_timeout(Some(PATIENCE))?;
    Ok(stream)
}

/// Says nothing. Its thread returns how long the server put up with that.
fn start_silent_client(address: SocketAddr) -> io::Result<JoinHandle<Duration>> {
    let silent_since = Instant::now();
    let mut stream = connect(address)?;
    Ok(thread::spawn(move || {
        let received = stream.read(&mut [0]).expect("the server hangs up");
        assert_eq!(received, 0);
        silent_since.elapsed()
    }))
}

/// Talks for several idle timeouts. Its thread returns the number of echoes.
fn start_busy_client(address: SocketAddr) -> io::Result<JoinHandle<u64>> {
    let mut stream = connect(address)?;
    // Waiting for one echo here keeps `main` from overflowing the listener's backlog.
    round_trip(&mut stream, 0)?;
    Ok(thread::spawn(move || {
        let (start, mut echoes) = (Instant::now(), 1);
        while start.elapsed() < TALK_FOR {
            thread::sleep(TALK_EVERY);
            round_trip(&mut stream, echoes).expect("a busy client stays connected");
            echoes += 1;
        }
        echoes
    }))
}

fn round_trip(stream: &mut net::TcpStream, message: u64) -> io::Result<()> {
    let mut echo = [0; 8];
    stream.write_all(&message.to_be_bytes())?;
    stream.read_exact(&mut echo)?;
    assert_eq!(u64::from_be_bytes(echo), message);
    Ok(())
}

fn join<T>(thread: JoinHandle<T>) -> T {
    thread.join().expect("the thread's checks hold")
}

fn main() -> Result<(), Box<dyn Error>> {
    let server = Server::bind((Ipv4Addr::LOCALHOST, 0).into())?;
    let address = server.listener.local_addr()?;
    let (handle, stop) = (server.driver.handle(), server.sender_of(Command::Stop));
    let serving = thread::spawn(move || server.run());

    let (mut silent, mut busy) = (Vec::new(), Vec::new());
    for _ in 0..CLIENTS_OF_EACH_KIND {
        silent.push(start_silent_client(address)?);
        busy.push(start_busy_client(address)?);
    }
    let mut silences: Vec<Duration> = silent.into_iter().map(join).collect();
    let echoes: u64 = busy.into_iter().map(join).sum();

    // Nobody holds the periodic tasks' handles: only the groups can have ended them.
    let hung_up = Instant::now();
    while handle.metrics().pending > 0 {
        assert!(hung_up.elapsed() < PATIENCE, "left: {:?}", handle.tasks());
        thread::sleep(TALK_EVERY);
    }

    // Any thread may submit a task, and the driver wakes the loop to run it.
    handle.execute(stop)?;
    let totals = join(serving)?;

    silences.sort_unstable();
    let (shortest, longest) = (silences[0], silences[silences.len() - 1]);
    println!(
        "{} connections and {echoes} echoes in {} turns of the loop",
        totals.accepted, totals.turns
    );
    println!(
        "{} closed as idle after {shortest:.4?} to {longest:.4?}; the timeout is {IDLE_TIMEOUT:?}",
        totals.closed_idle
    );
    println!("{:?} of connection time billed", totals.billed);
    assert!(totals.billed >= TALK_FOR * CLIENTS_OF_EACH_KIND as u32);
    assert_eq!(totals.accepted, 2 * CLIENTS_OF_EACH_KIND);
    assert_eq!(totals.closed_idle, CLIENTS_OF_EACH_KIND);
    assert!(shortest >= IDLE_TIMEOUT, "closed early");
    assert!(longest <= IDLE_TIMEOUT + ALLOWED_LATENESS, "closed late");
    Ok(())
}
