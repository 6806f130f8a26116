//! How a connection reaches the API server: through which proxy, and asking for which name.

use super::{
    kubeconfig::{Kubeconfig, Login, Owner},
    tls,
};
use crate::base::secret::Secret;
use hyper_util::client::proxy::matcher::Matcher;
use reqwest::{
    ClientBuilder, Proxy, Url,
    dns::{Addrs, Name, Resolve, Resolving},
};
use std::net::IpAddr;

/// Dials the server's own host, whatever name the URL has.
struct Dial(String);

impl Resolve for Dial {
    fn resolve(&self, _: Name) -> Resolving {
        let host = self.0.clone();
        Box::pin(async move { Ok(Box::new(tokio::net::lookup_host((host, 0)).await?) as Addrs) })
    }
}

fn host_of(url: &Url) -> &str {
    url.host_str().unwrap_or_default().trim_matches(['[', ']'])
}

/// As kubectl does, it never takes one to reach this machine.
fn proxy_of_environment(kubeconfig: &Kubeconfig, login: &Login) -> Option<Secret> {
    let host = host_of(&kubeconfig.server);
    let is_local = host == "localhost" || host.parse().is_ok_and(|address: IpAddr| address.is_loopback());
    let is_kubelet = tls::common_name(login).is_some_and(|name| name.starts_with("system:node:"));
    if kubeconfig.owner == Owner::Host || is_kubelet || is_local {
        return None;
    }
    let variable = |name: &str| {
        [name, &name.to_lowercase()]
            .into_iter()
            .find_map(|name| std::env::var(name).ok().filter(|value| !value.is_empty()))
    };
    let proxy = variable("HTTPS_PROXY")?;
    let matcher = Matcher::builder().https(&proxy).no(variable("NO_PROXY").unwrap_or_default()).build();
    matcher.intercept(&kubeconfig.server.as_str().parse().ok()?).map(|_| Secret(proxy))
}

/// Also returns the URL to ask. A front end such as Teleport routes by `tls-server-name`, which TLS takes from the URL.
pub fn choose(
    builder: ClientBuilder,
    kubeconfig: &Kubeconfig,
    login: &Login,
    proxy: Option<&Secret>,
) -> Result<(ClientBuilder, Url), &'static str> {
    let (builder, mut url) = (builder.no_proxy(), kubeconfig.server.clone());
    if let Some(proxy) =
        proxy.or(kubeconfig.proxy.as_ref()).cloned().or_else(|| proxy_of_environment(kubeconfig, login))
    {
        // As with kubectl, the bastion looks the name up.
        let proxy = Proxy::all(proxy.0.replacen("socks5://", "socks5h://", 1)).map_err(|_| "the proxy is not a URL")?;
        return Ok((builder.proxy(proxy), url));
    }
    match kubeconfig.server_name.as_deref().filter(|name| name.parse::<IpAddr>().is_err()) {
        Some(name) if url.set_host(Some(name)).is_ok() => {
            Ok((builder.dns_resolver(Dial(host_of(&kubeconfig.server).into())), url))
        }
        Some(_) | None => Ok((builder, url)),
    }
}
