//! The start of a connection: TLS where it is set up, and the token as a SCRAM password.

use std::fmt::{self, Debug};
use std::sync::Arc;

use async_trait::async_trait;
use datafusion_postgres::pgwire::api::auth::noop::NoopStartupHandler;
use datafusion_postgres::pgwire::api::auth::sasl::SASLAuthStartupHandler;
use datafusion_postgres::pgwire::api::auth::sasl::scram::{
    SCRAM_ITERATIONS, ScramAuth, gen_salted_password, random_nonce,
};
use datafusion_postgres::pgwire::api::auth::{
    AuthSource, DefaultServerParameterProvider, LoginInfo, Password, StartupHandler,
};
use datafusion_postgres::pgwire::api::{ClientInfo, ConnectionManager, PgWireConnectionState};
use datafusion_postgres::pgwire::error::{PgWireError, PgWireResult};
use datafusion_postgres::pgwire::messages::{PgWireBackendMessage, PgWireFrontendMessage};
use flamelake_http::access::{Access, Tokens};
use flamelake_model::Secret;
use futures::Sink;

use crate::refusal;

#[derive(Clone)]
pub struct Login {
    password: Option<Arc<Salted>>,
    needs_tls: bool,
    /// Lets a second connection cancel a query.
    pub connections: Arc<ConnectionManager>,
}

impl Login {
    pub fn new(access: &Access, connections: Arc<ConnectionManager>) -> Self {
        let salted = |token: Option<&Secret>| {
            // Nobody knows a nonce, so nobody gets in where no token may read.
            let token = token.map_or_else(random_nonce, |token| token.reveal().to_owned());
            let salt = random_nonce().into_bytes();
            let hash = gen_salted_password(&token, &salt, SCRAM_ITERATIONS);
            Password::new(Some(salt), hash)
        };
        let Tokens { read, admin, .. } = &access.tokens;
        let (read, admin) = (read.as_ref(), admin.as_ref());
        let password = (!access.tokens.are_none()).then(|| {
            Arc::new(Salted { usual: salted(read.or(admin)), of_admin: salted(admin.or(read)) })
        });
        Self { password, needs_tls: access.tls.is_some(), connections }
    }

    /// SCRAM has a state, so each connection gets its own.
    pub fn begin(&self) -> Attempt {
        let scram = self.password.clone().map(|password| {
            SASLAuthStartupHandler::new(Arc::new(DefaultServerParameterProvider::default()))
                .with_scram(ScramAuth::new(password))
                .with_connection_manager(self.connections.clone())
        });
        Attempt { scram, open: Open(self.connections.clone()), needs_tls: self.needs_tls }
    }
}

/// SCRAM checks one password for a user, so the name tells which token is meant.
struct Salted {
    usual: Password,
    of_admin: Password,
}

impl Debug for Salted {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("the token")
    }
}

#[async_trait]
impl AuthSource for Salted {
    async fn get_password(&self, login: &LoginInfo) -> PgWireResult<Password> {
        Ok(if login.user() == Some("admin") { &self.of_admin } else { &self.usual }.clone())
    }
}

struct Open(Arc<ConnectionManager>);

impl NoopStartupHandler for Open {
    fn connection_manager(&self) -> Option<Arc<ConnectionManager>> {
        Some(self.0.clone())
    }
}

pub struct Attempt {
    scram: Option<SASLAuthStartupHandler<DefaultServerParameterProvider>>,
    open: Open,
    needs_tls: bool,
}

#[async_trait]
impl StartupHandler for Attempt {
    async fn on_startup<C>(
        &self,
        client: &mut C,
        message: PgWireFrontendMessage,
    ) -> PgWireResult<()>
    where
        C: ClientInfo + Sink<PgWireBackendMessage> + Unpin + Send + Sync,
        C::Error: Debug,
        PgWireError: From<<C as Sink<PgWireBackendMessage>>::Error>,
    {
        if self.needs_tls && !client.is_secure() {
            return Err(refusal("FATAL", "28000", "this server needs TLS; set sslmode=require"));
        }
        let refused =
            |_| refusal("FATAL", "28P01", "password authentication failed; give the token");
        match &self.scram {
            Some(scram) => scram.on_startup(client, message).await.map_err(refused)?,
            None => self.open.on_startup(client, message).await?,
        }
        if matches!(client.state(), PgWireConnectionState::ReadyForQuery) {
            client.session_extensions().insert(Admitted);
        }
        Ok(())
    }
}

struct Admitted;

/// A failed login ends its connection, but no query rests on that alone.
pub fn check_admitted(client: &impl ClientInfo) -> PgWireResult<()> {
    let admitted = client.session_extensions().get::<Admitted>();
    admitted.map(drop).ok_or_else(|| refusal("FATAL", "28000", "log in first"))
}
