//! A real MinIO on loopback, behind a proxy that notes each request and can misbehave.

use std::process::Command;
use std::sync::{Arc, Mutex};

use axum::body::{Body, to_bytes};
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use tempfile::TempDir;
use tokio::runtime::Runtime;

use super::eventually;
use super::process::{Process, free_address, http};

pub const USER: &str = "flamelake";
pub const SECRET: &str = "flamelake-secret";

#[derive(Debug, Clone, Copy, PartialEq, Default)]
pub enum Mood {
    #[default]
    Well,
    ReadOnly,
    Away,
    /// Like a server that lacks them.
    IgnoresConditions,
    /// Answers the next PUT of a `samples` file with 409, as S3 may, and stores nothing.
    ConflictsOnce,
}

pub struct S3 {
    pub endpoint: String,
    state: Arc<Mutex<(Mood, Vec<String>)>>,
    _running: (Runtime, Process, TempDir),
}

impl S3 {
    /// With the bucket `profiles`.
    pub fn start() -> Self {
        let (folder, address) = (tempfile::tempdir().unwrap(), free_address());
        std::fs::create_dir_all(folder.path().join("data/profiles")).unwrap();
        let mut command = Command::new("minio");
        command
            .args(["server", "data", "--address", &address])
            .current_dir(&folder)
            .env("HOME", folder.path());
        command.envs([
            ("MINIO_ROOT_USER", USER),
            ("MINIO_ROOT_PASSWORD", SECRET),
            ("MINIO_UPDATE", "off"),
            ("MINIO_BROWSER", "off"),
        ]);
        let process = Process::start(&mut command);
        eventually("MinIO", || {
            http()
                .get(format!("http://{address}/minio/health/cluster"))
                .send()
                .ok()?
                .error_for_status()
                .ok()
        });

        let (runtime, state) = (Runtime::new().unwrap(), Arc::new(Mutex::default()));
        let (client, shared) =
            (reqwest::Client::builder().no_proxy().build().unwrap(), Arc::clone(&state));
        let routes = axum::Router::new()
            .fallback(async move |request| forward(&client, &address, &shared, request).await);
        let socket = runtime.block_on(tokio::net::TcpListener::bind("127.0.0.1:0")).unwrap();
        let endpoint = format!("http://{}", socket.local_addr().unwrap());
        runtime.spawn(axum::serve(socket, routes).into_future());
        Self { endpoint, state, _running: (runtime, process, folder) }
    }

    pub fn variables(&self) -> Vec<(String, String)> {
        let all = [
            ("AWS_ENDPOINT", &*self.endpoint),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", USER),
            ("AWS_SECRET_ACCESS_KEY", SECRET),
        ];
        all.map(|(name, value)| (name.to_owned(), value.to_owned())).into()
    }

    pub fn set(&self, mood: Mood) {
        self.state.lock().unwrap().0 = mood;
    }

    /// Since the last call, each as its method and path.
    pub fn requests(&self) -> Vec<String> {
        std::mem::take(&mut self.state.lock().unwrap().1)
    }
}

async fn forward(
    client: &reqwest::Client,
    address: &str,
    state: &Mutex<(Mood, Vec<String>)>,
    request: Request,
) -> Response {
    let (head, body) = request.into_parts();
    let mood = {
        let mut state = state.lock().unwrap();
        state.1.push(format!("{} {}", head.method, head.uri));
        let is_samples = head.method == "PUT" && head.uri.path().contains("/samples/");
        if state.0 == Mood::ConflictsOnce && is_samples {
            state.0 = Mood::Well;
            return StatusCode::CONFLICT.into_response();
        }
        state.0
    };
    match mood {
        Mood::Away => return StatusCode::SERVICE_UNAVAILABLE.into_response(),
        Mood::ReadOnly if !head.method.is_safe() => return StatusCode::FORBIDDEN.into_response(),
        _ => {}
    }
    let Ok(body) = to_bytes(body, usize::MAX).await else {
        return StatusCode::BAD_REQUEST.into_response();
    };
    let sent = client
        .request(head.method, format!("http://{address}{}", head.uri))
        .headers(head.headers)
        .body(body);
    match sent.send().await {
        Ok(reply) if reply.status() == 412 && mood == Mood::IgnoresConditions => {
            [("etag", "\"0\"")].into_response()
        }
        Ok(reply) => axum::http::Response::from(reply).map(Body::new),
        Err(_) => StatusCode::BAD_GATEWAY.into_response(),
    }
}
