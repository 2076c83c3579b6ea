//! An HTTP proxy on loopback, whose tunnels all lead to one cluster's API server.

use std::{
    io::{self, BufRead, BufReader, Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    path::PathBuf,
    sync::{
        Arc, Mutex,
        atomic::{AtomicBool, Ordering},
    },
    thread,
};

use super::{Cluster, POLL, Value, text};

pub struct Relay {
    pub url: String,
    /// The daemon's, to be changed and then written.
    pub kubeconfig: Value,
    file: PathBuf,
    requests: Arc<Mutex<String>>,
    is_paused: Arc<AtomicBool>,
}

impl Relay {
    pub fn start(cluster: &Cluster) -> Self {
        let kubeconfig: Value =
            serde_json::from_slice(&std::fs::read(cluster.path("daemon.kubeconfig")).unwrap()).unwrap();
        let server = text(&kubeconfig["clusters"][0]["cluster"]["server"]).trim_start_matches("https://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let address = listener.local_addr().unwrap();
        let (url, file) = (format!("http://{address}"), cluster.path(&format!("relay-{}.kubeconfig", address.port())));
        let relay = Self { url, kubeconfig, file, requests: Arc::default(), is_paused: Arc::default() };
        let (requests, is_paused) = (relay.requests.clone(), relay.is_paused.clone());
        thread::spawn(move || {
            for mut near in listener.incoming().flatten() {
                let head = BufReader::new(&near).lines().map_while(Result::ok).take_while(|line| !line.is_empty());
                requests.lock().unwrap().extend(head.map(|line| line + "\n"));
                let Ok(far) = TcpStream::connect(&server) else { return };
                let _ = near.write_all(b"HTTP/1.1 200 OK\r\n\r\n");
                for (from, to) in [(near.try_clone().unwrap(), far.try_clone().unwrap()), (far, near)] {
                    let is_paused = is_paused.clone();
                    thread::spawn(move || pass_on(from, to, &is_paused));
                }
            }
        });
        relay
    }

    /// Returns the file's path.
    pub fn write_kubeconfig(&self) -> &str {
        std::fs::write(&self.file, self.kubeconfig.to_string()).unwrap();
        self.file.to_str().unwrap()
    }

    /// While it is paused, connections stay open and nothing passes.
    pub fn set_paused(&self, is_paused: bool) {
        self.is_paused.store(is_paused, Ordering::Relaxed);
    }

    /// The heads of the requests since the last call.
    pub fn take_requests(&self) -> String {
        std::mem::take(&mut self.requests.lock().unwrap())
    }
}

fn pass_on(mut from: TcpStream, mut to: TcpStream, is_paused: &AtomicBool) -> io::Result<()> {
    let mut buffer = [0; 16_384];
    while let length @ 1.. = from.read(&mut buffer)? {
        while is_paused.load(Ordering::Relaxed) {
            thread::sleep(POLL);
        }
        to.write_all(&buffer[..length])?;
    }
    to.shutdown(Shutdown::Write)
}
