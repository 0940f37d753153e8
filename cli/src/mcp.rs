//! Gives the MCP server its way to the HTTP API.

use std::sync::Arc;

use async_trait::async_trait;
use flamelake_http::access::Right;
use flamelake_http::{Caller, Need, Routes};
use flamelake_mcp::Api;

use crate::args::McpArgs;
use crate::client::{Client, Route};

/// An agent reads a few rows, so a larger result is a mistake.
const MAX_REPLY_BYTES: usize = 16 << 20;

#[async_trait]
impl Api for Client {
    async fn call(
        &self,
        route: &str,
        query: &str,
        body: Option<String>,
    ) -> Result<Vec<u8>, String> {
        let reply =
            self.read_at_most(Route::new(route).with_encoded(query), body, MAX_REPLY_BYTES).await;
        reply.map(Vec::from).map_err(|error| format!("{error:#}"))
    }
}

/// Adds `/mcp` to the routes that it calls. It can only read, whoever calls it.
pub fn beside(routes: Routes) -> Routes {
    let api = Arc::new(Client::local_as(routes.clone(), Caller(vec![Right::Read])));
    routes.route(Need::Read, "/mcp", flamelake_mcp::http(api))
}

pub async fn run(McpArgs { source }: McpArgs) -> anyhow::Result<()> {
    let client = Client::open(source).await?;
    flamelake_mcp::standard_io(Arc::new(client)).await.map_err(anyhow::Error::msg)
}
