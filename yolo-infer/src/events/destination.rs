//! Where events are sent.

use std::{fmt, time::Duration};

use trt_fetch::{Client, url};

use super::mqtt::{Broker, Publisher};
use crate::pipeline::{Error, Result};

/// How long a destination may be silent before an event counts as not sent.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);

/// An MQTT topic or a webhook. It is shown without its login, and a webhook without its path, which
/// often is a secret.
#[derive(Clone)]
pub struct Destination {
    shown: String,
    way: Way,
}

#[derive(Clone)]
enum Way {
    Mqtt(Broker),
    Webhook(String),
}

/// A destination's connection.
pub(super) enum Link {
    Mqtt(Box<Publisher>),
    Webhook(Client, String),
}

impl Destination {
    /// The topic in `mqtt://[USER:PASSWORD@]HOST[:PORT][/TOPIC]`, or with `mqtts` over TLS. Each event is
    /// published at QoS 1. The default topic is `yolo-infer/events`.
    pub fn mqtt(address: &str) -> Result<Self> {
        let shown = url::hide(address);
        let refuse = || {
            let help = "give one such as mqtt://user:password@broker:1883/shop/door, with no +, # or @ in its topic, and %2F for a / in its password";
            Error::settings(format_args!("{shown} is not the address of an MQTT topic"), help)
        };
        Ok(Self { way: Way::Mqtt(Broker::parse(address).ok_or_else(refuse)?), shown })
    }

    /// An `http` or `https` URL, to which each event is posted until the status is from 200 to 299.
    pub fn webhook(address: &str) -> Result<Self> {
        let is_http = matches!(url::scheme(address).as_deref(), Some("http" | "https"));
        let Some(host) = url::host(address).filter(|_| is_http) else {
            let help = "give one such as https://example.com/events";
            return Err(Error::settings("the webhook is not an http or https URL", help));
        };
        Ok(Self { shown: format!("the webhook at {host}"), way: Way::Webhook(address.into()) })
    }

    pub(crate) fn kind(&self) -> &'static str {
        if matches!(self.way, Way::Mqtt(_)) { "mqtt" } else { "webhook" }
    }

    pub(super) fn link(&self) -> Link {
        match &self.way {
            Way::Mqtt(broker) => Link::Mqtt(Box::new(Publisher::new(broker.clone()))),
            Way::Webhook(address) => Link::Webhook(Client::new(PATIENCE), address.clone()),
        }
    }
}

impl Link {
    /// Sends one event, and waits until it is acknowledged.
    pub fn send(&mut self, json: &str) -> Result<(), String> {
        match self {
            Self::Mqtt(publisher) => publisher.publish(json),
            Self::Webhook(client, address) => {
                client.post_json(address, json).map_err(|error| error.reason())
            }
        }
    }
}

impl fmt::Display for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.shown)
    }
}

impl fmt::Debug for Destination {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Destination").field(&self.shown).finish()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn no_secret_is_shown() {
        let shown = |made: Result<Destination>| {
            made.map_or_else(|it| it.to_string(), |it| format!("{it} {it:?}"))
        };
        for address in ["mqtt://me:hunter2@host/a", "mqtt://me:hunter2@host:x/a", "me:hunter2@host"]
        {
            assert!(!shown(Destination::mqtt(address)).contains("hunter2"), "{address}");
        }
        for address in
            ["https://me:hunter2@host/a", "https://host/hooks/hunter2?k=hunter2", "host/hunter2"]
        {
            assert!(!shown(Destination::webhook(address)).contains("hunter2"), "{address}");
        }
    }
}
