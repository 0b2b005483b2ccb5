//! The loop around send, read and judge.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::{Duration, Instant};

use reqwest::header::{ACCEPT_ENCODING, CONTENT_TYPE, HeaderValue, LOCATION};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::task::TaskTracker;
use tracing::Instrument;
use url::Url;

use super::auth::{Authenticator, Token};
use super::body::{self, Text};
use super::compose::{self, Outgoing};
use super::gate::{Gate, Lane};
use super::headers;
use super::policy::{self, Attempts, Body, Reply};
use crate::error::{Error, Kind, Result, with_causes};
use crate::flow::{Bookmark, Meter};
use crate::json::{Json, Malformed};
use crate::plan::template::Vars;
use crate::plan::{Action, Api, Credential, Format, Pagination, Pipeline, Placement, Request, Rule};
use crate::state::{Store, Stores};
use crate::{secret, text, time};

const MAX_REDIRECTS: u32 = 10;

/// What the pipelines of a process share: connections, tokens and each API's gate.
#[derive(Clone, Default)]
pub struct Clients {
    stores: Option<Stores>,
    shared: Arc<tokio::sync::Mutex<Shared>>,
    token_requests: TaskTracker,
}

#[derive(Default)]
struct Shared {
    gates: HashMap<String, Arc<Gate>>,
    sessions: HashMap<String, (reqwest::Client, Option<Arc<Authenticator>>)>,
}

impl Clients {
    pub fn new(stores: Option<Stores>) -> Self {
        Self { stores, ..Self::default() }
    }

    pub async fn client_of(&self, pipeline: &Pipeline, meter: &Meter) -> Result<Client> {
        let Pipeline { api, name: pipeline, rate_limits: own_limits, .. } = pipeline;
        let mut shared = self.shared.lock().await;
        // Inline APIs share an origin's limits, but each has its own credentials.
        let session = if api.is_inline() { format!("{} {pipeline}", api.name) } else { api.name.clone() };
        let (http, auth) = match shared.sessions.get(&session) {
            Some(known) => known.clone(),
            None => {
                // It reads the system's certificates, which takes as long as a small run's work.
                let own = api.clone();
                let made = (tokio::task::spawn_blocking(move || http_client(&own)).await??, Authenticator::new(api, 0));
                shared.sessions.entry(session).or_insert(made).clone()
            }
        };
        let store = match &self.stores {
            Some(stores) => Some(stores.open(&stores.shared_schema).await?),
            None => None,
        };
        let gate = shared.gates.entry(api.name.clone());
        let gate = gate.or_insert_with(|| Arc::new(Gate::new(&api.name, api.max_concurrent, store.clone()))).clone();
        drop(shared);
        let own = own_limits.iter().map(|limit| (format!("pipeline {pipeline}"), *limit));
        let limits: Vec<_> =
            api.rate_limits.iter().map(|limit| (format!("api {}", api.name), *limit)).chain(own).collect();
        if limits.is_empty() {
            // Asked now, while the run is getting ready, it does not hold up the first request.
            gate.hear_of_pause().await?;
        }
        let lane = Arc::new(Lane { limits, queue: tokio::sync::Mutex::default() });
        let token_requests = self.token_requests.clone();
        Ok(Client { api: api.clone(), meter: meter.clone(), http, auth, gate, lane, store, token_requests })
    }

    /// Waits for token requests in flight: a rotated token that is not stored is lost for good.
    pub async fn settle(&self) {
        self.token_requests.close();
        let _ = tokio::time::timeout(Duration::from_secs(10), self.token_requests.wait()).await;
    }
}

fn http_client(api: &Api) -> Result<reqwest::Client> {
    let mut builder = reqwest::Client::builder()
        .user_agent(crate::USER_AGENT)
        .redirect(reqwest::redirect::Policy::none())
        .retry(reqwest::retry::never())
        .connect_timeout(Duration::from_secs(5))
        .read_timeout(api.timeout)
        .http2_adaptive_window(true);
    let authorities = api.tls.authorities.clone();
    builder = if may_use_tls(api) { builder.tls_certs_merge(authorities) } else { builder.tls_certs_only(authorities) };
    if let Some(identity) = &api.tls.identity {
        builder = builder.identity(identity.clone());
    }
    builder.build().map_err(|error| Error::invalid(format!("TLS cannot be set up: {}", with_causes(&error))))
}

/// Otherwise no request can leave a plain HTTP origin, and the system's certificates need not be read.
fn may_use_tls(api: &Api) -> bool {
    let has_proxy = std::env::vars_os().any(|(name, _)| name.to_string_lossy().to_lowercase().ends_with("_proxy"));
    let asks_for_tokens = api.auth.as_ref().is_some_and(|auth| !matches!(auth.source, Credential::Fixed(_)));
    api.base_url.scheme() != "http" || !api.allow_origins.is_empty() || asks_for_tokens || has_proxy
}

/// One pipeline's access to its API.
#[derive(Clone)]
pub struct Client {
    pub api: Arc<Api>,
    pub meter: Meter,
    http: reqwest::Client,
    pub(super) auth: Option<Arc<Authenticator>>,
    gate: Arc<Gate>,
    lane: Arc<Lane>,
    pub(super) store: Option<Store>,
    pub(super) token_requests: TaskTracker,
}

pub struct Call<'a> {
    pub request: &'a Request,
    pub rules: &'a [Rule],
    pub vars: &'a Vars,
    pub page: Option<(&'a Pagination, Option<&'a Bookmark>)>,
    /// The members that lead to the records, which are then found in the same pass as the body is checked.
    pub route: &'a [String],
    /// It goes to a token endpoint, which is trusted with what the request holds.
    pub is_grant: bool,
}

impl<'a> Call<'a> {
    pub fn new(request: &'a Request, rules: &'a [Rule], vars: &'a Vars) -> Self {
        Self { request, rules, vars, page: None, route: &[], is_grant: false }
    }
}

pub enum Answer {
    Accepted(Box<Response>),
    /// A rule said `skip`, `restart` or `split`, for this reason.
    Diverted(Action, String),
}

pub struct Response {
    pub reply: Reply,
    pub url: Url,
    /// The API's base URL, which a token may have replaced.
    pub base: Url,
    pub label: String,
    /// The body of a format that streams.
    pub stream: Option<Text>,
}

impl Client {
    pub fn attempts(&self) -> Attempts {
        Attempts::new(self.api.retry)
    }

    /// For a request whose reply is one JSON document. None if a rule said `skip`.
    pub async fn document(&self, call: &Call<'_>) -> Result<Option<Reply>> {
        match self.fetch(call, &mut self.attempts()).await? {
            Answer::Accepted(response) => Ok(Some(response.reply)),
            Answer::Diverted(Action::Skip, _) => Ok(None),
            Answer::Diverted(_, why) => Err(Error::new(Kind::ApiRefused(0), why)),
        }
    }

    pub async fn fetch(&self, call: &Call<'_>, attempts: &mut Attempts) -> Result<Answer> {
        let (mut refused, mut may_renew) = (None, true);
        let (mut redirected, mut redirects) = (None::<Outgoing>, 0);
        loop {
            let mut token = self.token(refused.take()).await?;
            let base =
                token.as_ref().and_then(|token| token.base_url.clone()).unwrap_or_else(|| self.api.base_url.clone());
            let outgoing =
                redirected.take().map_or_else(|| compose::compose(call.request, &base, call.vars, call.page), Ok)?;
            let label = outgoing.label();
            let is_home = outgoing.url.origin() == base.origin();
            let is_trusted = is_home || (call.is_grant && redirects == 0);
            if !is_trusted && !self.api.allow_origins.contains(&outgoing.url.origin()) {
                return Err(foreign(&outgoing.url));
            }
            if !is_trusted && redirects > 0 && outgoing.body.is_some() {
                return Err(Error::bad_exchange(format!(
                    "a redirect would take the request's body, which may hold credentials, to {label}. Configure that address itself."
                )));
            }
            let slot =
                if call.is_grant && !is_home { None } else { Some(self.gate.pass(&self.lane, &self.meter).await?) };
            let slot = match &token {
                // The wait outlasted the token, and renewing it may need the slot.
                Some(old) if old.has_expired() && self.auth.is_some() => {
                    drop(slot);
                    token = self.token(None).await?;
                    Some(self.gate.pass(&self.lane, &self.meter).await?)
                }
                _ => slot,
            };
            // Another origin's query may hold a signature that we do not know as a secret.
            let query = outgoing.url.query().filter(|_| is_home && !call.is_grant).map(|query| format!("?{query}"));
            let request = self.finish(call, outgoing.clone(), token.as_deref().filter(|_| is_home), is_trusted)?;
            let span = tracing::info_span!("request", otel.name = %outgoing.method, otel.kind = "client", request = secret::mask(&label));
            let (reply, stream) = match self.exchange(call, request, slot).instrument(span).await {
                Ok(received) => received,
                Err(error) if error.kind == Kind::ApiUnavailable => {
                    self.back_off(attempts, &format!("{label}: {error}"), None).await?;
                    redirects = 0;
                    continue;
                }
                Err(error) => return Err(error.within(label)),
            };
            tracing::debug!("{}: {}", secret::mask(&format!("{label}{}", query.unwrap_or_default())), reply.status);
            if is_home {
                self.heed_headers(&reply).await?;
            }
            if let Some(target) = redirect_target(&reply, &outgoing.url) {
                redirects += 1;
                if redirects > MAX_REDIRECTS {
                    return Err(Error::bad_exchange(format!("{label}: more than {MAX_REDIRECTS} redirects in a row")));
                }
                redirected = Some(outgoing.redirected(reply.status.as_u16(), target));
                continue;
            }
            redirects = 0;
            let verdict = policy::judge(&reply, call.rules, call.vars, call.request.is_graphql())
                .map_err(|error| error.within(&label))?;
            let why = format!("{label}: {}", verdict.why);
            match verdict.action {
                Action::Accept => {
                    return Ok(Answer::Accepted(Box::new(Response { reply, url: outgoing.url, base, label, stream })));
                }
                Action::Skip | Action::Restart | Action::Split => return Ok(Answer::Diverted(verdict.action, why)),
                Action::Fail => return Err(Error::new(Kind::ApiRefused(reply.status.as_u16()), why)),
                Action::Retry => {
                    drop(stream);
                    self.back_off(attempts, &why, verdict.wait).await?;
                }
                Action::Throttle => {
                    self.meter.lock().throttles += 1;
                    let pause = attempts.after_throttle(&why, verdict.wait)?;
                    tracing::info!("{}; pausing for {}", secret::mask(&why), text::duration(pause));
                    self.gate.pause(pause).await?;
                    drop(stream);
                    tokio::time::sleep(if is_home { Duration::ZERO } else { pause }).await;
                }
                Action::Reauthenticate => {
                    let standing =
                        self.auth.as_ref().zip(token.as_ref()).filter(|(auth, _)| auth.can_renew() && is_home);
                    // A token that another request has since replaced was not refused on its merits.
                    match standing.map(|(auth, token)| auth.is_current(token)) {
                        Some(false) => {}
                        Some(true) if std::mem::take(&mut may_renew) => refused = token,
                        _ => return Err(Error::new(Kind::Unauthorized, why).remedy("Check the API's `auth`.")),
                    }
                }
            }
        }
    }

    /// Waits before the next try, or fails if there is to be none.
    pub async fn back_off(&self, attempts: &mut Attempts, why: &str, asked: Option<Duration>) -> Result<()> {
        let pause = attempts.after_failure(why, asked)?;
        tracing::info!("{}; trying again in {}", secret::mask(why), text::duration(pause));
        self.meter.lock().waiting = Some((Instant::now() + pause, "retrying"));
        tokio::time::sleep(pause).await;
        Ok(())
    }

    /// A link as it may be stored: without the key that the API may have echoed in it.
    pub fn without_credentials(&self, mut url: Url) -> Url {
        let own =
            self.api.auth.iter().filter_map(|auth| {
                if let Placement::Param(name) = &auth.placement { Some(name.clone()) } else { None }
            });
        let echoed =
            url.query_pairs().filter(|(_, value)| secret::is_credential(value)).map(|(name, _)| name.into_owned());
        let names: Vec<_> = own.chain(echoed).collect();
        compose::remove_params(&mut url, |name| names.iter().any(|unwanted| unwanted == name));
        url
    }

    async fn token(&self, refused: Option<Arc<Token>>) -> Result<Option<Arc<Token>>> {
        let Some(auth) = &self.auth else { return Ok(None) };
        auth.token(self, refused).await.map(Some)
    }

    fn finish(
        &self,
        call: &Call<'_>,
        mut outgoing: Outgoing,
        token: Option<&Token>,
        is_trusted: bool,
    ) -> Result<reqwest::Request> {
        if !is_trusted {
            outgoing.headers.clear();
        }
        if let Some((auth, token)) = self.auth.as_ref().zip(token) {
            auth.attach(token, &mut outgoing)?;
        }
        let Outgoing { method, url, mut headers, body } = outgoing;
        if !call.request.gzipped {
            headers.entry(ACCEPT_ENCODING).or_insert(HeaderValue::from_static("gzip"));
        }
        let mut request = reqwest::Request::new(method, url);
        if let Some((kind, bytes)) = body {
            headers.entry(CONTENT_TYPE).or_insert(HeaderValue::from_static(kind));
            *request.body_mut() = Some(bytes.into());
        } else if request.method() != reqwest::Method::GET {
            headers.insert(reqwest::header::CONTENT_LENGTH, 0.into());
        }
        *request.headers_mut() = headers;
        Ok(request)
    }

    async fn exchange(
        &self,
        call: &Call<'_>,
        request: reqwest::Request,
        slot: Option<OwnedSemaphorePermit>,
    ) -> Result<(Reply, Option<Text>)> {
        self.meter.lock().requests += 1;
        let allowed = Duration::from_mins(2).max(self.api.timeout * 4);
        let deadline = tokio::time::Instant::now() + allowed;
        let response = self.http.execute(request).await.map_err(body::broken)?;
        let (status, headers) = (response.status(), response.headers().clone());
        let mut text = Text::of_response(response, call.request.gzipped && status.is_success(), call.request.encoding)?;
        let reply = |body| Reply { status, headers, body };
        if status == 204 {
            return Ok((reply(Body::Unread), None));
        }
        if status.is_success() && call.request.format != Format::Json {
            text.slot = slot;
            return Ok((reply(Body::Unread), Some(text)));
        }
        let too_slow =
            |_| Error::new(Kind::ApiUnavailable, format!("the response took over {}", text::duration(allowed)));
        let body = match tokio::time::timeout_at(deadline, text.whole(self.api.max_response))
            .await
            .map_err(too_slow)
            .flatten()
        {
            Ok(bytes) => {
                drop(slot);
                Json::parse_along(bytes.clone(), call.route).map_or_else(|why| Body::Other(bytes, why), Body::Json)
            }
            Err(error) if status.is_success() => return Err(error),
            // The status of a failure matters more than its body.
            Err(_) => Body::Other(bytes::Bytes::new(), Malformed::CutOff),
        };
        Ok((reply(body), None))
    }

    async fn heed_headers(&self, reply: &Reply) -> Result<()> {
        if let Some(date) = headers::date(&reply.headers) {
            let mut reading = self.meter.lock();
            let start = date - time::floor(time::micros(reading.started.elapsed()), time::SECOND);
            reading.api_clock = Some(reading.api_clock.map_or(start, |earlier| earlier.min(start)));
        }
        // A reset further off than we would wait is left to the throttle that follows.
        let reset = headers::exhausted(&reply.headers, time::now()).flatten();
        match reset.filter(|reset| reply.status.is_success() && !reset.is_zero() && *reset <= self.api.retry.max_wait) {
            Some(reset) => self.gate.pause(reset).await,
            None => Ok(()),
        }
    }
}

fn redirect_target(reply: &Reply, from: &Url) -> Option<Url> {
    let location =
        reply.headers.get(LOCATION).filter(|_| matches!(reply.status.as_u16(), 301 | 302 | 303 | 307 | 308))?;
    from.join(&String::from_utf8_lossy(location.as_bytes())).ok()
}

fn foreign(url: &Url) -> Error {
    Error::bad_exchange(format!(
        "a link or redirect leads to {}, which is not the API's origin. To follow it without credentials, add it to the API's `allow_origins`; to keep only the path of a next URL, set `pagination.rebase: true`.",
        url.origin().ascii_serialization()
    ))
}
