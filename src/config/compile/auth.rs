//! How an API is signed in to.

use std::time::Duration;

use base64::Engine;
use jsonwebtoken::{Algorithm, EncodingKey};
use reqwest::header::AUTHORIZATION;

use super::{Compiler, given, request};
use crate::config::forms::{Text, Tree};
use crate::config::problem::Location;
use crate::config::spec::{self, AuthType, ClientAuth};
use crate::plan::{Auth, Credential, Expiry, Jwt, Login, OAuth, Placement, units};
use crate::secret;

pub fn auth(c: &Compiler, spec: &spec::Auth, at: &Location, api: &spec::Api) -> Option<Auth> {
    let (name, allowed): (_, &[&str]) = match spec.r#type {
        AuthType::Bearer => ("bearer", &["token", "header"]),
        AuthType::Basic => ("basic", &["username", "password"]),
        AuthType::ApiKey => ("api_key", &["value", "header", "param"]),
        AuthType::Oauth2 => (
            "oauth2",
            &[
                "token_url",
                "client_id",
                "client_secret",
                "client_auth",
                "refresh_token",
                "scopes",
                "params",
                "header",
                "base_url_from",
            ],
        ),
        AuthType::Jwt => (
            "jwt",
            &[
                "private_key",
                "algorithm",
                "key_id",
                "claims",
                "lifetime",
                "token_url",
                "scopes",
                "params",
                "header",
                "base_url_from",
            ],
        ),
        AuthType::Login => ("login", &["request", "token", "expires_in", "auth", "header", "base_url_from"]),
    };
    let keys = given!(spec; token username password value header param token_url client_id client_secret client_auth
        refresh_token scopes params private_key algorithm key_id claims lifetime request expires_in auth base_url_from);
    c.unused(&format!("`type: {name}`"), &keys, allowed);

    let source = match spec.r#type {
        AuthType::Bearer => Credential::Fixed(c.secret(c.need(&spec.token, "token", at)?)),
        AuthType::ApiKey => Credential::Fixed(c.secret(c.need(&spec.value, "value", at)?)),
        AuthType::Basic => basic(c.need(&spec.username, "username", at)?, spec.password.as_ref()),
        AuthType::Oauth2 => Credential::OAuth(oauth(c, spec, at)?),
        AuthType::Jwt => Credential::Jwt(Box::new(jwt(c, spec, at)?)),
        AuthType::Login => Credential::Login(Box::new(login(c, spec, at, api)?)),
    };
    let base_url_from = spec.base_url_from.as_ref().and_then(|path| c.parse(path));
    Some(Auth { placement: placement(c, spec, at)?, source, base_url_from })
}

fn placement(c: &Compiler, spec: &spec::Auth, at: &Location) -> Option<Placement> {
    let authorization = |prefix: &str| Some(Placement::Header { name: AUTHORIZATION, prefix: prefix.to_owned() });
    match (spec.r#type, &spec.header, &spec.param) {
        (AuthType::ApiKey, None, None) | (AuthType::ApiKey, Some(_), Some(_)) => {
            c.refuse(at, "`api_key` takes either `header` or `param`.")
        }
        (_, Some(header), _) => {
            let (name, prefix) = header.split_once(':').unwrap_or((header, ""));
            // `Token token=` runs on into the credential; `Bearer` does not.
            let prefix = prefix.trim();
            let gap = if prefix.is_empty() || prefix.ends_with('=') { "" } else { " " };
            Some(Placement::Header {
                name: request::header_name(c, name.trim(), &header.at)?,
                prefix: format!("{prefix}{gap}"),
            })
        }
        (_, _, Some(param)) => Some(Placement::Param(param.value.clone())),
        (AuthType::Basic, ..) => authorization("Basic "),
        _ => authorization("Bearer "),
    }
}

fn basic(username: &Text, password: Option<&Text>) -> Credential {
    let password = password.map_or("", |password| password);
    // Some APIs take their key as the user, with no password or a dummy one.
    secret::register(if password.len() > 1 { password } else { username });
    let encoded = base64::engine::general_purpose::STANDARD.encode(format!("{}:{password}", username.value));
    secret::register(encoded.trim_end_matches('='));
    Credential::Fixed(encoded.into())
}

fn token_params(spec: &spec::Auth) -> Vec<(String, String)> {
    let scope = spec.scopes.iter().map(|scopes| ("scope".to_owned(), scopes.join(" ")));
    let params: Vec<_> = scope.chain(spec.params.iter().flat_map(|params| params.value.clone())).collect();
    params.iter().filter(|(name, value)| is_credential(name, value)).for_each(|(_, value)| secret::register(value));
    params
}

fn oauth(c: &Compiler, spec: &spec::Auth, at: &Location) -> Option<OAuth> {
    let token_url = c.need(&spec.token_url, "token_url", at).and_then(|url| c.url(url));
    let client_id = c.need(&spec.client_id, "client_id", at);
    if spec.refresh_token.is_none() {
        c.need(&spec.client_secret, "client_secret", at);
    }
    Some(OAuth {
        client_secret: spec.client_secret.as_ref().map(|text| c.secret(text)),
        refresh_token: spec.refresh_token.as_ref().map(|text| c.secret(text)),
        secret_in_header: spec.client_auth.as_ref().is_some_and(|place| place.value == ClientAuth::Basic),
        params: token_params(spec),
        token_url: token_url?,
        client_id: client_id?.value.clone(),
    })
}

fn jwt(c: &Compiler, spec: &spec::Auth, at: &Location) -> Option<Jwt> {
    let algorithm = match &spec.algorithm {
        Some(name) => {
            let unknown = |_| {
                format!(
                    "`{}` is not an algorithm. Use RS256, PS256, ES256, HS256 or a larger size, or EdDSA.",
                    name.value
                )
            };
            c.check(&name.at, name.parse().or_else(|_| name.to_uppercase().parse()).map_err(unknown))?
        }
        None => Algorithm::RS256,
    };
    let claims = c.need(&spec.claims, "claims", at).and_then(|claims| match &claims.value {
        Tree::Map(_) => Some(request::json_shape(c, claims, &["now"])),
        _ => c.refuse(&claims.at, "`claims` must be a block of keys."),
    });
    let lifetime = c.positive_duration(spec.lifetime.as_ref(), Duration::from_mins(3));
    let token_url = spec.token_url.as_ref().and_then(|url| c.url(url));
    let private_key = c.need(&spec.private_key, "private_key", at)?;
    c.secret(private_key);
    // A key in a variable often has its line breaks written as `\n`.
    let pem = private_key.replace("\\n", "\n");
    let key = match algorithm {
        Algorithm::HS256 | Algorithm::HS384 | Algorithm::HS512 => EncodingKey::from_secret(private_key.as_bytes()),
        Algorithm::ES256 | Algorithm::ES384 => EncodingKey::from_ec_pem(pem.as_bytes()),
        Algorithm::EdDSA => EncodingKey::from_ed_pem(pem.as_bytes()),
        _ => EncodingKey::from_rsa_pem(pem.as_bytes()),
    };
    let unreadable =
        |_| format!("`private_key` is not an unencrypted PEM key for {algorithm:?}. For a file, write ${{file:PATH}}.");
    let key = c.check(&private_key.at, key.map_err(unreadable))?;
    let mut header = jsonwebtoken::Header::new(algorithm);
    header.kid = spec.key_id.as_ref().map(|id| id.value.clone());
    Some(Jwt { key, header, claims: claims?, lifetime, token_url, params: token_params(spec) })
}

fn login(c: &Compiler, spec: &spec::Auth, at: &Location, api: &spec::Api) -> Option<Login> {
    let token = c.need(&spec.token, "token", at).and_then(|path| c.parse(path));
    let expires_in = spec.expires_in.as_ref().and_then(|text| match units::duration(&text.0) {
        Err(_) if text.0.starts_with(char::is_numeric) => Some(Expiry::After(c.duration(Some(text), Duration::ZERO))),
        Ok(duration) => Some(Expiry::After(duration)),
        Err(_) => c.parse(text).map(Expiry::Stated),
    });
    let inner = spec.auth.as_ref().and_then(|inner| auth(c, inner, &inner.at, api));
    let written = c.need(&spec.request, "request", at)?;
    let fields = [&written.form, &written.params, &written.headers].into_iter().flatten().flatten();
    fields.for_each(|(name, value)| register_credentials(c, name, value));
    written.json.iter().for_each(|body| register_credentials(c, "", body));
    Some(Login { request: request::request(c, written, api, &["now"])?, token: token?, expires_in, auth: inner })
}

/// The fields of a token request are free-form, so only their names tell which of them are secret.
/// Unlike in a listing's request, any key here is one that opens something.
fn is_credential(name: &str, value: &str) -> bool {
    let has_any = |words: &[&str]| words.iter().any(|word| name.to_lowercase().contains(word));
    // Masking `1` or `true` wherever it stands would damage stored rows and jobs.
    let is_switch = matches!(value, "true" | "false") || matches!(value.parse::<u32>(), Ok(..1000));
    has_any(&["passw", "pwd", "secret"]) || (!is_switch && (secret::is_suggested_by(name) || has_any(&["key", "pass"])))
}

fn register_credentials(c: &Compiler, name: &str, value: &Tree) {
    match value {
        Tree::Scalar { text, .. } => {
            let value = c.fill(&text.0, &text.at);
            if is_credential(name, &value) {
                secret::register(&value);
            }
        }
        Tree::Map(members) => members.iter().for_each(|(name, value)| register_credentials(c, name, value)),
        _ => {}
    }
}

#[cfg(test)]
mod tests {
    use super::is_credential;

    #[test]
    fn a_short_number_is_masked_as_a_password_or_a_secret_but_not_as_a_switch() {
        assert!(
            is_credential("password", "123") && is_credential("app_secret", "123") && is_credential("app_key", "k")
        );
        assert!(!is_credential("key_version", "1") && !is_credential("bypass_cache", "true"));
    }
}
