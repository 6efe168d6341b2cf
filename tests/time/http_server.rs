//! A hyper server on loopback, whose only timer is `HyperTimer`.

use std::convert::Infallible;
use std::io::{Read, Write};
use std::net::{SocketAddr, TcpStream};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use hyper::Response;
use hyper::rt::Timer;
use hyper::server::conn::http1;
use hyper::service::service_fn;
use hyper_util::rt::TokioIo;
use tokio::net::TcpListener;
use tokio::runtime::{Builder, Runtime};
use tourbillon::Simulation;
use tourbillon::time::HyperTimer;

use crate::support::*;

const HEADER_LIMIT: Duration = secs(2);

/// Starts a server, and returns its address and how each connection ends.
fn serve(runtime: &Runtime) -> (SocketAddr, Receiver<hyper::Result<()>>) {
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let (address, (report, endings)) = (listener.local_addr().unwrap(), mpsc::channel());
    let mut http = http1::Builder::new();
    http.timer(HyperTimer::default());
    http.header_read_timeout(HEADER_LIMIT);
    runtime.spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            let hello = |_| async { Ok::<_, Infallible>(Response::new("hello".to_owned())) };
            let connection = http.serve_connection(TokioIo::new(stream), service_fn(hello));
            let report = report.clone();
            tokio::spawn(async move { report.send(connection.await) });
        }
    });
    (address, endings)
}

fn send(address: SocketAddr, request: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(PATIENCE)).unwrap();
    stream.write_all(request.as_bytes()).unwrap();
    stream
}

fn read_until_closed(mut stream: TcpStream) -> String {
    let mut response = String::new();
    stream.read_to_string(&mut response).unwrap();
    response
}

#[test]
fn a_client_that_is_slow_with_its_header_is_closed_and_the_others_are_served() {
    let runtime = Builder::new_multi_thread().enable_io().build().unwrap();
    let (address, endings) = serve(&runtime);
    let assert_served = || {
        let request = "GET / HTTP/1.1\r\nHost: test\r\nConnection: close\r\n\r\n";
        let response = read_until_closed(send(address, request));
        assert!(response.starts_with("HTTP/1.1 200") && response.ends_with("hello"));
    };

    let start = Instant::now();
    let slow = send(address, "GET / HTTP/1.1\r\nHost: te");
    assert_served();
    assert!(!read_until_closed(slow).contains("hello"));
    assert!(start.elapsed() >= HEADER_LIMIT);
    assert_served();

    let errors = (0..3).filter_map(|_| endings.recv_timeout(PATIENCE).unwrap().err());
    assert_eq!(Vec::from_iter(errors.map(|e| e.is_timeout())), [true]);
}

#[test]
fn the_timer_follows_a_simulation_and_resets_in_place() {
    let (mut sim, timer) = (Simulation::new(), HyperTimer::default());
    let _entered = sim.enter();
    sim.advance(DAY);
    assert_eq!(timer.now(), sim.now());
    let (mut sleep, deadline) = (timer.sleep(HOUR), sim.now() + SECOND);
    let probe = Probe::waiting_on(&mut sleep);
    timer.reset(&mut sleep, deadline);
    probe.expect_wake_at(&mut sim, deadline);
}
