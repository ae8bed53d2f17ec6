//! The texts of a task's `/etc/hosts` and `/etc/resolv.conf`.
//!
//! Invariant: a word from a stack file stays one word: it cannot start a line or a comment.

use std::net::{IpAddr, Ipv4Addr};

use muster_model::spec::HostAddress;

use crate::{
    NetError, TaskNetwork,
    dns::{RESOLVER, ResolvConf},
};

const LOOPBACK_HOSTS: &str = "127.0.0.1\tlocalhost\n::1\tlocalhost ip6-localhost ip6-loopback\n";

impl TaskNetwork {
    /// `node_hosts` is the text of the node's own file, which a task on the host's network keeps.
    pub fn hosts_file(
        &self,
        hostname: &str,
        domainname: Option<&str>,
        node_hosts: &str,
    ) -> Result<String, NetError> {
        let mut text = if self.on_host { node_hosts } else { LOOPBACK_HOSTS }.to_owned();
        if !text.is_empty() && !text.ends_with('\n') {
            text.push('\n');
        }
        let node = self.main_interface().map_or(Ipv4Addr::LOCALHOST, |main| main.gateway);
        for (name, addresses) in &self.resolver.extra_hosts {
            for address in addresses {
                let address = match *address {
                    HostAddress::Ip(address) => address,
                    HostAddress::Node => node.into(),
                };
                text += &format!("{address}\t{}\n", word(name, "name in extra_hosts")?);
            }
        }

        let hostname = word(hostname, "hostname")?;
        if self.on_host && text.split_whitespace().any(|known| known == hostname) {
            return Ok(text);
        }
        let names = match domainname.filter(|domain| !domain.is_empty()) {
            Some(domain) => format!("{hostname}.{} {hostname}", word(domain, "domainname")?),
            None => hostname.to_owned(),
        };
        // Only one address, so that a program that listens on its own name is found there.
        let own = self.address().unwrap_or(Ipv4Addr::LOCALHOST);
        Ok(text + &format!("{own}\t{names}\n"))
    }

    /// `node_resolv_conf` is the text of the node's own file, which supplies what the task leaves open.
    pub fn resolv_conf(&self, node_resolv_conf: &str) -> Result<String, NetError> {
        let node = ResolvConf::parse(node_resolv_conf);
        let own = &self.resolver;
        let attached = !self.interfaces.is_empty();
        let servers = if attached {
            vec![RESOLVER.to_string()]
        } else if own.servers.is_empty() && self.on_host {
            node.servers
        } else {
            own.servers.iter().map(IpAddr::to_string).collect()
        };
        let mut search = if own.search.is_empty() { node.search } else { own.search.clone() };
        search.retain(|domain| domain != ".");
        let mut options = if own.options.is_empty() { node.options } else { own.options.clone() };
        // A service's bare name is then tried before any search domain is.
        if attached && !own.options.iter().any(|option| option.starts_with("ndots:")) {
            options.retain(|option| !option.starts_with("ndots:"));
            options.push("ndots:0".to_owned());
        }

        let mut text: String = servers.iter().map(|s| format!("nameserver {s}\n")).collect();
        for (keyword, kind, words) in
            [("search", "dns_search domain", search), ("options", "dns_opt option", options)]
        {
            let words = words.iter().map(|w| word(w, kind)).collect::<Result<Vec<_>, _>>()?;
            if !words.is_empty() {
                text += &format!("{keyword} {}\n", words.join(" "));
            }
        }
        Ok(text)
    }
}

fn word<'a>(text: &'a str, kind: &'static str) -> Result<&'a str, NetError> {
    let breaks = |c: char| c.is_whitespace() || c.is_control() || c == '#' || c == ';';
    if text.is_empty() || text.contains(breaks) {
        let remedy = "write one word, without spaces, `#` or `;`";
        return Err(NetError::InvalidText { kind, text: text.to_owned(), remedy });
    }
    Ok(text)
}
