//! The control plane's HTTP client. It is ureq, which blocks, so each request runs on one of tokio's blocking threads.

use bytes::Bytes;
use ureq::Agent;
use ureq::config::ConfigBuilder;
use ureq::http::{Request, Response};
use ureq::typestate::AgentScope;

/// What every client starts from: any status is a reply, and no redirect is followed.
pub fn client() -> ConfigBuilder<AgentScope> {
    Agent::config_builder().http_status_as_error(false).max_redirects(0).user_agent(carom_wire::USER_AGENT)
}

/// Sends the request and reads the whole reply, which fails if its body has more than `limit_bytes`.
pub async fn send(agent: &Agent, request: Request<Bytes>, limit_bytes: u64) -> Result<Response<Bytes>, ureq::Error> {
    let (agent, (head, body)) = (agent.clone(), request.into_parts());
    let exchange = move || {
        let reply = match head.method.as_str() {
            "GET" | "HEAD" | "DELETE" => agent.run(Request::from_parts(head, ())),
            _ => agent.run(Request::from_parts(head, &body[..])),
        };
        let (head, mut body) = reply?.into_parts();
        // ureq also fails a body that has just as many bytes as its limit.
        Ok(Response::from_parts(head, body.with_config().limit(limit_bytes + 1).read_to_vec()?.into()))
    };
    tokio::task::spawn_blocking(exchange).await.map_err(std::io::Error::from)?
}
