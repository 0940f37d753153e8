//! Who gets in: tokens, sessions, TLS, and other sites' pages.

use reqwest::Method;
use reqwest::blocking::{Client, RequestBuilder};
use serde_json::{Value, json};

use crate::support::process::{Cli, Process, binary, http, run, succeed};
use crate::support::served::certificates;
use crate::support::{assert_has, cpu_turn, eventually};

const TOKENS: [&str; 3] =
    ["r3ad-0123456789abcdef", "wr1te-0123456789abcdef", "adm1n-0123456789abcdef"];
const READ: &str = TOKENS[0];
const WRITE: &str = TOKENS[1];
const ADMIN: &str = TOKENS[2];

fn guarded(args: &[&str]) -> Process {
    let mut command = binary("flamelake", args);
    command.envs(
        ["READ", "WRITE", "ADMIN"]
            .map(|name| format!("FLAMELAKE_{name}_TOKEN"))
            .into_iter()
            .zip(TOKENS),
    );
    Process::start(command.args(["--listen", ":0"]).env("FLAMELAKE_LOG", "flamelake=trace"))
}

fn status(request: RequestBuilder) -> u16 {
    let reply = request.send().unwrap();
    let (status, all) =
        (reply.status().as_u16(), format!("{:?}", reply.headers()) + &reply.text().unwrap());
    assert!(TOKENS.iter().all(|token| !all.contains(token)), "{all}");
    status
}

#[test]
fn every_route_needs_its_token_and_none_changes_anything_by_get() {
    let (_turn, folder) = (cpu_turn(), tempfile::tempdir().unwrap());
    let mut server = guarded(&["serve", "--store", folder.path().to_str().unwrap()]);
    let (url, client) = (server.url(), http());
    let get = |path: &str| client.get(format!("{url}{path}"));
    let read = |path: &str| get(path).bearer_auth(READ).send().unwrap().json::<Value>().unwrap();
    // Who is let in, of nobody, a wrong token, and the three.
    let admitted = |method: &str, path: &str| {
        let tokens = [
            ("none", None),
            ("wrong", Some("x")),
            ("read", Some(READ)),
            ("write", Some(WRITE)),
            ("admin", Some(ADMIN)),
        ];
        let is_admitted = |(_, token): &(_, Option<&str>)| {
            let request = client.request(method.parse().unwrap(), format!("{url}{path}")).body("?");
            ![401, 403].contains(&status(
                token.iter().fold(request, |request, token| request.bearer_auth(token)),
            ))
        };
        tokens.into_iter().filter(is_admitted).map(|(name, _)| name).collect::<Vec<_>>().join(" ")
    };

    let commits = read("/api/v1/status")["commits"].clone();
    let document = read("/api/v1/openapi.json");
    for (path, methods) in
        document["paths"].as_object().unwrap().iter().filter(|(path, _)| *path != "/api/v1/login")
    {
        for (method, operation) in methods.as_object().unwrap() {
            let expected = match (method.as_str(), operation["tags"][0].as_str().unwrap()) {
                (_, "health") => "none wrong read write admin",
                (_, "write" | "agents") | ("post", "symbols") => "write admin",
                ("get", _) | (_, "query") => "read admin",
                _ => "admin",
            };
            assert_eq!(admitted(&method.to_uppercase(), path), expected, "{method} {path}");
            status(get(&format!("{path}?enabled=false&retention_seconds=1")).bearer_auth(ADMIN));
        }
    }
    for (method, path, expected) in [
        ("GET", "/sql", "none wrong read write admin"),
        ("GET", "/metrics", "read admin"),
        ("GET", "/debug/pprof/profile?seconds=x", "read admin"),
        ("GET", "/pyroscope/render", "read admin"),
        ("GET", "/config", "read admin"),
        ("GET", "/assets/../api/v1/status", "read admin"),
        ("POST", "/querier.v1.QuerierService/Series", "read admin"),
        ("POST", "/mcp", "read admin"),
        ("POST", "/ingest", "write admin"),
        ("POST", "/pyroscope/ingest", "write admin"),
        ("POST", "/push.v1.PusherService/Push", "write admin"),
        ("POST", "/v1development/profiles", "write admin"),
        (
            "POST",
            "/opentelemetry.proto.collector.profiles.v1development.ProfilesService/Export",
            "write admin",
        ),
        ("POST", "/config", "admin"),
    ] {
        assert_eq!(admitted(method, path), expected, "{method} {path}");
    }
    assert_eq!(status(client.put(format!("{url}/not/yet/written"))), 404);
    assert_eq!(read("/api/v1/status")["commits"], commits);
    assert_eq!(status(get("/api/v1/status").basic_auth("anyone", Some(READ))), 200);

    // A session has its token's rights.
    let log_in =
        |token| client.post(format!("{url}/api/v1/login")).json(&json!({ "token": token }));
    assert_eq!([status(log_in("x")), status(log_in(WRITE)), status(log_in(READ))], [401, 403, 200]);
    let cookie = log_in(READ).send().unwrap().headers()["set-cookie"].to_str().unwrap().to_owned();
    assert_has(&cookie, "HttpOnly; SameSite=Strict");
    let cookie = format!("other=1; {}", cookie.split(';').next().unwrap());
    let settings =
        |method| client.request(method, format!("{url}/api/v1/settings")).header("cookie", &cookie);
    assert_eq!([status(settings(Method::GET)), status(settings(Method::PATCH))], [200, 403]);
    assert!(TOKENS.iter().all(|token| !server.log().contains(token)));
}

#[test]
fn the_cli_an_agent_and_a_query_server_get_in_over_tls() {
    let (_turn, folder, (_keys, [ca, cert, key])) =
        (cpu_turn(), tempfile::tempdir().unwrap(), certificates());
    let (store, tls) = (folder.path().to_str().unwrap(), ["--tls-cert", &cert, "--tls-key", &key]);
    let mut server = guarded(&[&["serve", "--store", store][..], &tls].concat());
    let address = server.address();
    // One that never shakes hands holds up no other.
    let _stalled = std::net::TcpStream::connect(&address).unwrap();
    assert!(http().get(format!("http://{address}/ready")).send().is_err());
    let url = format!("https://{address}");
    let flamelake = |token: &str, args: &[&str]| {
        run(Cli::server(&url).command(args).env("SSL_CERT_FILE", &ca).env("FLAMELAKE_TOKEN", token))
    };
    assert_has(
        flamelake("", &["status"]).stderr,
        "this needs the read or admin token; set FLAMELAKE_TOKEN",
    );
    assert_has(flamelake(READ, &["settings", "--disable"]).stderr, "this needs the admin token");
    assert_eq!(flamelake(ADMIN, &["settings", "--interval", "1s"]).code, Some(0));

    let mut program = Process::go_program();
    let mut agent = binary(
        "flamelake-agent",
        &["--receiver", &url, "--target", &format!("go={}", program.url())],
    );
    let _agent = Process::start(agent.env("SSL_CERT_FILE", &ca).env("FLAMELAKE_TOKEN", WRITE));
    let mut pusher = binary("planted-rust", &[&url, WRITE]);
    let _pusher = Process::start(pusher.env("SSL_CERT_FILE", &ca));
    eventually("both programs' profiles", || {
        let services = flamelake(
            READ,
            &["sql", "SELECT DISTINCT service FROM samples ORDER BY 1", "--format", "csv"],
        );
        services.stdout.lines().eq(["service", "go", "pusher"]).then_some(())
    });

    // A query server checks its caller, and shows the receiver a token of its own.
    let mut query =
        binary("flamelake", &["query", "--listen", ":0", "--store", store, "--receiver", &url]);
    let mut query = Process::start(
        query.args(["--read-token", "other", "--admin-token", ADMIN]).env("SSL_CERT_FILE", &ca),
    );
    let through = Cli::server(&query.url());
    assert_has(
        through.refused(&["settings", "--disable", "--token", "other"]),
        "this needs the admin token",
    );
    succeed(&mut through.command(&["settings", "--disable", "--token", ADMIN]));
}

#[test]
fn without_tokens_it_stays_on_loopback_and_serves_no_other_site() {
    let folder = tempfile::tempdir().unwrap();
    let store = ["--store", folder.path().to_str().unwrap()];
    for role in ["serve", "receiver", "query", "ingester", "demo"] {
        let refusal = run(binary("flamelake", &[role, "--listen", "0.0.0.0:0"]).args(store)).stderr;
        assert_has(refusal, "is beyond loopback, and needs --read-token");
    }
    assert_has(
        run(&mut binary("flamelake", &["serve", "--admin-token", ""])).stderr,
        "it is empty",
    );
    let config = folder.path().join("flamelake.toml");
    std::fs::write(&config, format!("\nadmin-token = {ADMIN}\n")).unwrap();
    let refusal = run(binary("flamelake", &["serve", "--config"]).arg(config)).stderr;
    assert!(refusal.contains("line 2") && !refusal.contains(ADMIN), "{refusal}");

    let mut server = Process::role(
        &[&["serve", "--allow-host", "lake.example", "--ngm-listen", ":0"][..], &store].concat(),
    );
    let (url, ngm) =
        (server.url(), format!("http://{}", server.wait_for("ng-monitoring's routes are at ")));
    let client: Client = http();
    for url in [&url, &ngm] {
        let change = || client.post(format!("{url}/config")).body("{}");
        assert_eq!(status(change().header("origin", url)), 200);
        assert_eq!(status(change().header("origin", "https://other.example")), 403);
        assert_eq!(
            status(client.get(format!("{url}/config")).header("host", "other.example")),
            403
        );
    }
    assert_eq!(status(client.get(format!("{url}/config")).header("host", "lake.example")), 200);
}
