//! A registry on loopback that answers as a test says.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use tokio::io::{AsyncBufReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpListener;

use super::reference::Reference;

/// A status, header lines and a body; or else the connection is closed.
pub type Answer = Option<(u16, String, &'static str)>;

pub struct Registry {
    port: u16,
    requests: Arc<AtomicUsize>,
}

impl Registry {
    /// `answer` is given a request's head and the number of those before it. `SELF` in a header is the
    /// registry's own address.
    pub async fn start(answer: fn(&str, usize) -> Answer) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let registry = Self { port: listener.local_addr().unwrap().port(), requests: Arc::default() };
        let (url, requests) = (registry.url(), registry.requests.clone());
        tokio::spawn(async move {
            while let Ok((stream, _)) = listener.accept().await {
                let (mut stream, mut head) = (BufReader::new(stream), String::new());
                while stream.read_line(&mut head).await.unwrap() > 2 {}
                let answer = match head.starts_with("GET /v2/ ") {
                    true => Some((200, String::new(), "")),
                    false => answer(&head, requests.fetch_add(1, Ordering::Relaxed)),
                };
                if let Some((status, headers, body)) = answer {
                    let (headers, length) = (headers.replace("SELF", &url), body.len());
                    let text = format!(
                        "HTTP/1.1 {status} X\r\nConnection: close\r\nContent-Length: {length}\r\n{headers}\r\n{body}"
                    );
                    stream.write_all(text.as_bytes()).await.unwrap();
                }
            }
        });
        registry
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn image(&self) -> Reference {
        format!("127.0.0.1:{}/a/b:1", self.port).parse().unwrap()
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }
}
