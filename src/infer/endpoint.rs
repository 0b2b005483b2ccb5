//! A URL and its options as a pipeline's `api` and `request`, with each secret turned into a variable.

use base64::Engine;
use indexmap::IndexMap;
use percent_encoding::percent_decode_str;
use serde_json::Value;
use url::Url;

use super::names::snake_case;
use super::paging::{OFFSETS, PAGES, SIZES};
use super::yaml::{self, inert, quoted};
use crate::error::{Error, Result};
use crate::plan::Format;
use crate::text::plain;
use crate::{json, secret, text};

#[derive(Clone)]
pub enum SignIn {
    Bearer,
    Basic(String),
    Header(String),
    Param(String),
}

impl std::str::FromStr for SignIn {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        match text.split_once(':').filter(|(_, name)| !name.is_empty()) {
            None if text == "bearer" => Ok(Self::Bearer),
            Some(("basic", user)) if !user.contains(':') => Ok(Self::Basic(user.to_owned())),
            Some(("header", name)) => Ok(Self::Header(name.to_owned())),
            Some(("param", name)) => Ok(Self::Param(name.to_owned())),
            _ => Err("write bearer, basic:USER, header:NAME or param:NAME, and keep the secret in a variable"),
        }
    }
}

/// What a file names, and its value if the user typed that.
#[derive(Clone)]
struct Variable {
    name: String,
    typed: Option<String>,
}

enum Setting {
    Plain(String),
    Secret(Variable),
}

pub struct Endpoint {
    /// None if there is only a sample.
    url: Option<Url>,
    prefix: String,
    auth: Option<(SignIn, Variable)>,
    params: IndexMap<String, Vec<Setting>>,
    headers: IndexMap<String, Vec<Setting>>,
    /// Those that the URL had and that `pagination` must set instead.
    pub paging_params: Vec<String>,
    pub body: Option<Value>,
    pub graphql: Option<String>,
    pub format: Format,
    pub is_gzipped: bool,
    /// Variables that stand for what the user typed.
    pub replaced: Vec<String>,
}

impl Endpoint {
    pub fn new(name: &str, url: Option<Url>, sign_in: Option<SignIn>, token_env: Option<String>) -> Result<Self> {
        let prefix = snake_case(name).to_ascii_uppercase().replace(|c: char| !c.is_ascii(), "");
        let sign_in = sign_in.or(token_env.as_ref().map(|_| SignIn::Bearer));
        let variable = Variable { name: token_env.unwrap_or_else(|| format!("{prefix}_TOKEN")), typed: None };
        let mut endpoint = Self {
            url: url.clone(),
            prefix,
            auth: sign_in.map(|sign_in| (sign_in, variable)),
            params: IndexMap::new(),
            headers: IndexMap::new(),
            paging_params: Vec::new(),
            body: None,
            graphql: None,
            format: Format::Json,
            is_gzipped: false,
            replaced: Vec::new(),
        };
        let Some(url) = url else { return Ok(endpoint) };
        if !url.username().is_empty() {
            let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
            let pair = format!("{}:{}", decode(url.username()), decode(url.password().unwrap_or_default()));
            endpoint.add_header(&format!(
                "Authorization: Basic {}",
                base64::engine::general_purpose::STANDARD.encode(pair)
            ))?;
        }
        for (name, value) in url.query_pairs().into_owned() {
            if [&OFFSETS[..], &PAGES].concat().contains(&plain(&name).as_str())
                && matches!(value.parse::<u32>(), Ok(..1000))
            {
                endpoint.paging_params.push(name);
            } else if let Some(setting) = endpoint.setting(&name, value, SignIn::Param(name.clone())) {
                endpoint.params.entry(name).or_default().push(setting);
            }
        }
        Ok(endpoint)
    }

    pub fn add_header(&mut self, typed: &str) -> Result<()> {
        let (name, value) = typed.split_once(':').ok_or_else(|| Error::invalid("write --header as 'Name: value'."))?;
        let (name, mut value, mut sign_in) = (name.trim(), value.trim(), SignIn::Header(name.trim().to_owned()));
        if let Some(token) =
            value.strip_prefix("Bearer ").filter(|_| name.eq_ignore_ascii_case("authorization") && self.auth.is_none())
        {
            (value, sign_in) = (token, SignIn::Bearer);
        }
        if let Some(setting) = self.setting(name, value.to_owned(), sign_in) {
            self.headers.entry(name.to_owned()).or_default().push(setting);
        }
        Ok(())
    }

    /// None if it has become the `auth`, as the first secret does.
    fn setting(&mut self, name: &str, value: String, sign_in: SignIn) -> Option<Setting> {
        if !secret::is_suggested_by(name) || value.is_empty() {
            return Some(Setting::Plain(value));
        }
        let variable = self.replace(if self.auth.is_none() { "token" } else { name }, value);
        if self.auth.is_some() {
            return Some(Setting::Secret(variable));
        }
        self.auth = Some((sign_in, variable));
        None
    }

    fn replace(&mut self, name: &str, value: String) -> Variable {
        secret::register(&value);
        let name = self.variable_for(name);
        self.replaced.push(name.clone());
        Variable { name, typed: Some(value) }
    }

    fn variable_for(&self, name: &str) -> String {
        format!("{}_{}", self.prefix, plain(name).to_uppercase())
    }

    pub fn set_body(&mut self, typed: &str) -> Result<()> {
        let mut body: Value =
            serde_json::from_str(typed).map_err(|error| Error::invalid(format!("--body is not JSON: {error}")))?;
        visit_strings(&mut body, &mut Vec::new(), &mut |route, text| {
            if holds_secret(route) {
                self.replace(&route.concat(), text.clone());
            }
        });
        self.body = Some(body);
        Ok(())
    }

    /// The parameter with which the user asks for a page size, and that size.
    pub fn size(&self) -> Option<(&str, usize)> {
        let in_params = self.params.iter().filter_map(|(name, values)| match values.first()? {
            Setting::Plain(value) => Some((name.as_str(), value.parse().ok()?)),
            Setting::Secret(_) => None,
        });
        let members = self.body.iter().filter_map(Value::as_object).flatten();
        let in_body = members.filter_map(|(name, value)| Some((name.as_str(), usize::try_from(value.as_u64()?).ok()?)));
        in_params.chain(in_body).find(|(name, _)| SIZES.contains(&plain(name).as_str()))
    }

    pub fn advice_on_signing_in(&self) -> String {
        match &self.auth {
            Some((_, Variable { name, typed: None })) => format!("The secret in {name} was refused."),
            Some(_) => "The secret was refused.".to_owned(),
            None => "Say how to sign in with --auth.".to_owned(),
        }
    }

    pub fn path(&self) -> &str {
        self.url.as_ref().map_or("/", Url::path)
    }

    /// `for_probing` writes the secrets that were typed, since their variables are not set yet.
    pub fn yaml(&self, for_probing: bool) -> String {
        let reveal = |variable: &Variable| variable.typed.clone().filter(|_| for_probing);
        let named = |variable: &Variable| format!("${{{}}}", variable.name);
        let mut lines = vec!["api:".to_owned()];
        lines.push(match &self.url {
            Some(url) => format!("  base_url: {}", yaml::scalar(&url.origin().ascii_serialization())),
            None => format!(
                "  base_url: ${{{}_URL}}{}",
                self.prefix,
                yaml::remark(Some("the sample does not say where the API is, nor the path below"))
            ),
        });
        if let Some((sign_in, variable)) = &self.auth {
            let (kind, detail, key) = match sign_in {
                SignIn::Bearer => ("bearer", None, "token"),
                SignIn::Basic(user) => ("basic", Some(("username", user)), "password"),
                SignIn::Header(name) => ("api_key", Some(("header", name)), "value"),
                SignIn::Param(name) => ("api_key", Some(("param", name)), "value"),
            };
            lines.push(format!("  auth:\n    type: {kind}"));
            lines.extend(detail.map(|(key, value)| format!("    {key}: {}", yaml::scalar(value))));
            lines.push(format!(
                "    {key}: {}",
                reveal(variable).map_or_else(|| named(variable), |value| yaml::scalar(&value))
            ));
        }
        lines.push(
            "  # rate_limit: { published: 100/1m } # the vendor's figure, of which apiloader uses half".to_owned(),
        );
        if for_probing {
            lines.push("  retry: { attempts: 2, max_wait: 2m }".to_owned());
        }
        lines.push(format!("request:\n  path: {}", quoted(&inert(self.path()))));
        let value = |setting: &Setting| match setting {
            Setting::Plain(text) => inert(text),
            Setting::Secret(variable) => reveal(variable).map_or_else(|| named(variable), |text| inert(&text)),
        };
        for (key, settings) in [("params", &self.params), ("headers", &self.headers)] {
            lines.extend((!settings.is_empty()).then(|| format!("  {key}:")));
            lines.extend(settings.iter().map(|(name, values)| match values.as_slice() {
                [one] => format!("    {}: {}", yaml::scalar(name), quoted(&value(one))),
                many => format!(
                    "    {}: [{}]",
                    yaml::scalar(name),
                    text::join(many.iter().map(|each| json::quote(&value(each))), ", ")
                ),
            }));
        }
        if let Some(mut body) = self.body.clone() {
            visit_strings(&mut body, &mut Vec::new(), &mut |route, text| {
                let is_named = holds_secret(route) && !for_probing;
                *text = if is_named { format!("${{{}}}", self.variable_for(&route.concat())) } else { inert(text) };
            });
            lines.push(format!("  json: {body}"));
        }
        if let Some(query) = &self.graphql {
            let query = inert(query.trim());
            lines.push(format!(
                "  graphql:\n    query: |\n{}",
                text::join(query.lines().map(|line| format!("      {line}")), "\n")
            ));
        }
        match self.format {
            Format::Json => {}
            Format::Jsonl => lines.push("  format: jsonl".to_owned()),
            Format::Csv { delimiter: b',' } => lines.push("  format: csv".to_owned()),
            Format::Csv { delimiter } => {
                lines.push(format!("  format: csv\n  delimiter: {}", quoted(&char::from(delimiter).to_string())))
            }
        }
        lines.extend(self.is_gzipped.then(|| "  compression: gzip".to_owned()));
        lines.join("\n")
    }
}

fn holds_secret(route: &[String]) -> bool {
    route.last().is_some_and(|name| secret::is_suggested_by(name))
}

/// Shows `visit` each string, with the names and positions that lead to it.
fn visit_strings(value: &mut Value, route: &mut Vec<String>, visit: &mut impl FnMut(&[String], &mut String)) {
    let parts: Vec<_> = match value {
        Value::String(text) => return visit(route, text),
        Value::Array(elements) => elements.iter_mut().enumerate().map(|(n, part)| (n.to_string(), part)).collect(),
        Value::Object(members) => members.iter_mut().map(|(name, part)| (name.clone(), part)).collect(),
        _ => return,
    };
    for (step, part) in parts {
        route.push(step);
        visit_strings(part, route, visit);
        route.pop();
    }
}
