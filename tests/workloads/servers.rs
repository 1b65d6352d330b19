//! Servers on loopback for charts and images: a real registry, and one that can be made to fail.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::Path;
use std::process::{Child, Stdio};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use serde_json::json;

use crate::support::{TestProject, free_port, images, write};

/// What a server does to the downloads of charts and layers.
#[derive(Clone, Copy, PartialEq)]
pub enum Mood {
    Serves,
    Gone,
    Refuses(&'static str),
    /// Once, and serves from then on.
    IsBusy,
    WantsLogin,
    /// As Docker Hub does, also for public images.
    WantsToken,
    CutsOff,
    Garbles,
}

/// A web server whose mood can be set. It runs until the tests end.
pub struct Server {
    pub port: u16,
    mood: Arc<Mutex<Mood>>,
    requests: Arc<AtomicUsize>,
}

impl Server {
    /// `answer` gives the headers and body for a path, if there is anything there.
    pub fn start(answer: impl Fn(&str) -> Option<(String, Vec<u8>)> + Send + 'static) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let server = Self {
            port: listener.local_addr().unwrap().port(),
            mood: Arc::new(Mutex::new(Mood::Serves)),
            requests: Arc::default(),
        };
        let (mood, requests) = (server.mood.clone(), server.requests.clone());
        std::thread::spawn(move || {
            for stream in listener.incoming().flatten() {
                requests.fetch_add(1, Ordering::Relaxed);
                let _ = respond(stream, &mood, &answer);
            }
        });
        server
    }

    /// Stands before a registry, since a real one cannot be made to fail on demand.
    pub fn before(registry: &Registry) -> Self {
        let port = registry.port;
        Self::start(move |path| {
            let mut socket = TcpStream::connect(("127.0.0.1", port)).ok()?;
            write!(
                socket,
                "GET {path} HTTP/1.0\r\nAccept: application/vnd.oci.image.manifest.v1+json\r\n\r\n"
            )
            .ok()?;
            let mut reader = BufReader::new(socket);
            let head =
                Vec::from_iter(reader.by_ref().lines().map_while(Result::ok).take_while(|it| !it.is_empty()));
            let mut body = Vec::new();
            reader.read_to_end(&mut body).ok()?;
            let wanted = head.iter().filter(|it| it.starts_with("Content-Type") || it.starts_with("Docker-"));
            head[0].contains("200").then(|| (wanted.map(|line| format!("{line}\r\n")).collect(), body))
        })
    }

    pub fn url(&self) -> String {
        format!("http://127.0.0.1:{}", self.port)
    }

    pub fn requests(&self) -> usize {
        self.requests.load(Ordering::Relaxed)
    }

    pub fn set(&self, mood: Mood) {
        *self.mood.lock().unwrap() = mood;
    }
}

fn respond(
    mut stream: TcpStream,
    mood: &Mutex<Mood>,
    answer: &impl Fn(&str) -> Option<(String, Vec<u8>)>,
) -> std::io::Result<()> {
    let mut reader = BufReader::new(stream.try_clone()?);
    if !reader.fill_buf()?.first().is_some_and(u8::is_ascii_uppercase) {
        // A client that tries TLS first.
        return stream.write_all(b"HTTP/1.1 400 Bad Request\r\n\r\n");
    }
    let head = Vec::from_iter(reader.lines().map_while(Result::ok).take_while(|line| !line.is_empty()));
    let path = head[0].split(' ').nth(1).unwrap_or_default();
    let found = answer(path);
    let mut status = if found.is_some() { "200 OK" } else { "404 Not Found" };
    let (mut headers, mut body) = found.unwrap_or_default();
    let (is_archive, mut length) = (body.starts_with(&[0x1f, 0x8b]), body.len());
    let mut mood = mood.lock().unwrap();
    match *mood {
        Mood::Gone => return Ok(()),
        Mood::Refuses(refusal) => status = refusal,
        Mood::IsBusy => (status, *mood) = ("429 Too Many Requests", Mood::Serves),
        // The user `me`, with the password `secret`.
        Mood::WantsLogin if !head.iter().any(|line| line.ends_with("Basic bWU6c2VjcmV0")) => {
            status = "401 Unauthorized"
        }
        Mood::WantsToken if path.starts_with("/token?scope=repository%3A") => {
            body = br#"{"token": "granted"}"#.to_vec();
            (status, length) = ("200 OK", body.len());
        }
        Mood::WantsToken if !head.iter().any(|line| line.ends_with("Bearer granted")) => {
            status = "401 Unauthorized";
            headers += &format!(
                "WWW-Authenticate: Bearer realm=\"http://{}/token\",service=\"test\"\r\n",
                stream.local_addr()?
            );
        }
        Mood::CutsOff if is_archive => body.truncate(length / 2),
        // This byte is in the checksum, so the archive still unpacks.
        Mood::Garbles if is_archive => body[length - 6] ^= 1,
        _ => {}
    }
    if status != "200 OK" {
        (body, length) = (Vec::new(), 0);
    }
    if *mood == Mood::WantsLogin {
        headers += "WWW-Authenticate: Basic realm=\"test\"\r\n";
    }
    write!(stream, "HTTP/1.1 {status}\r\nContent-Length: {length}\r\nConnection: close\r\n{headers}\r\n")?;
    if head[0].starts_with("HEAD") { Ok(()) } else { stream.write_all(&body) }
}

/// Debian's docker-registry.
pub struct Registry {
    pub port: u16,
    process: Child,
}

impl Registry {
    /// `None` where it is not installed, and the test is skipped.
    pub fn start(project: &TestProject) -> Option<Self> {
        Self::serving(project, &project.root().join("registry"))
    }

    /// With the images that `scripts/install-test-images` assembles.
    pub fn of_public_images(project: &TestProject) -> Option<Self> {
        let default = || Path::new(env!("CARGO_TARGET_TMPDIR")).with_file_name("test-images");
        let folder = std::env::var_os("TEST_IMAGES_DIR").map_or_else(default, Into::into);
        if !folder.join("made-by").exists() {
            testbed::skip("scripts/install-test-images has not assembled the images");
            return None;
        }
        Self::serving(project, &folder.join("registry"))
    }

    /// Pushes an image that holds busybox and this page, and gives its manifest's digest.
    pub fn push_image(&self, repository: &str, page: &str) -> String {
        self.push_oci(repository, &images::oci(page))
    }

    pub fn push_oci(&self, repository: &str, image: &images::Oci) -> String {
        let send = |method: &str, url: &str, kind: &str, body: &[u8]| {
            let mut socket = TcpStream::connect(("127.0.0.1", self.port)).unwrap();
            let head = format!(
                "{method} {url} HTTP/1.0\r\nContent-Type: {kind}\r\nContent-Length: {}\r\n\r\n",
                body.len()
            );
            socket.write_all(&[head.as_bytes(), body].concat()).unwrap();
            let answer = std::io::read_to_string(socket).unwrap();
            assert!(answer.starts_with("HTTP/1.0 20"), "{answer}");
            answer.lines().find_map(|line| line.strip_prefix("Location: ")).unwrap().to_owned()
        };
        for blob in image.layers.iter().chain([&image.config]) {
            let place = send("POST", &format!("/v2/{repository}/blobs/uploads/"), "text/plain", b"");
            let place = &place[place.find("/v2/").unwrap()..];
            send(
                "PUT",
                &format!("{place}&digest={}", images::digest(blob)),
                "application/octet-stream",
                blob,
            );
        }
        send("PUT", &format!("/v2/{repository}/manifests/1"), images::MANIFEST, &image.manifest);
        images::digest(&image.manifest)
    }

    fn serving(project: &TestProject, storage: &Path) -> Option<Self> {
        let (port, root) = (free_port(), project.root());
        let storage = json!({"filesystem": {"rootdirectory": storage}});
        let config =
            json!({"version": "0.1", "storage": storage, "http": {"addr": format!("127.0.0.1:{port}")}});
        write(&root.join("registry.yml"), config.to_string());
        let mut command = project.program("docker-registry");
        let Ok(process) =
            command.args(["serve", "registry.yml"]).stdout(Stdio::null()).stderr(Stdio::null()).spawn()
        else {
            testbed::skip("docker-registry is not installed");
            return None;
        };
        let registry = Self { port, process };
        testbed::eventually("the registry to listen", || TcpStream::connect(("127.0.0.1", port)).is_ok());
        Some(registry)
    }
}

impl Drop for Registry {
    fn drop(&mut self) {
        let _ = self.process.kill();
        let _ = self.process.wait();
    }
}
