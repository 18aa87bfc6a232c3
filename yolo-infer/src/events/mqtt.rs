//! Publishing to an MQTT broker, one event at a time.

use std::{
    hash::{BuildHasher, RandomState},
    time::{Duration, Instant},
};

use rumqttc::{Client, Connection, Event, MqttOptions, Packet, QoS, TlsConfiguration, Transport};
use trt_fetch::url;

use super::destination::PATIENCE;

/// The most bytes in a packet, which is more than any event with its snapshot has.
const LARGEST_PACKET: usize = 64 << 20;

#[derive(Debug, Clone, PartialEq)]
pub(super) struct Broker {
    has_tls: bool,
    login: Option<String>,
    host: String,
    port: u16,
    topic: String,
}

impl Broker {
    pub fn parse(address: &str) -> Option<Self> {
        let (has_tls, usual_port) = match &*url::scheme(address)? {
            "mqtt" => (false, 1883),
            "mqtts" => (true, 8883),
            _ => return None,
        };
        let (bare, login) = url::split_login(address).unzip();
        // With a slash before the last @, either the password or the topic could hold the other.
        let written = address.split_once("://")?.1.rsplit_once('@').map_or("", |it| it.0);
        (!written.contains('/')).then_some(())?;
        let (_, rest) = bare.as_deref().unwrap_or(address).split_once("://")?;
        let (server, topic) = rest.split_once('/').unwrap_or((rest, ""));
        let (host, port) = match server.rsplit_once(':').filter(|_| !server.ends_with(']')) {
            Some((host, port)) => (host, port.parse().ok()?),
            None => (server, usual_port),
        };
        let topic = if topic.is_empty() { "yolo-infer/events" } else { topic };
        let is_sound =
            !host.is_empty() && !rest.contains(['+', '#', '?']) && !rest.contains(char::is_control);
        is_sound.then(|| Self { has_tls, login, host: host.into(), port, topic: topic.into() })
    }

    fn connect(&self) -> Result<(Client, Connection), String> {
        // A broker closes the connection of an earlier client with the same id.
        let id = format!("yolo-infer-{:08x}", RandomState::new().hash_one(()) as u32);
        let mut options = MqttOptions::new(id, &self.host, self.port);
        // Nothing drives the connection between events, so it could not send pings.
        options.set_keep_alive(Duration::ZERO).set_max_packet_size(1 << 16, LARGEST_PACKET);
        if let Some(login) = &self.login {
            let (user, password) = login.split_once(':').unwrap_or((login, ""));
            options.set_credentials(user, password);
        }
        if self.has_tls {
            use rustls_platform_verifier::ConfigVerifierExt;
            let trust = rumqttc::tokio_rustls::rustls::ClientConfig::with_platform_verifier();
            let trust = trust.map_err(|error| error.to_string())?;
            options.set_transport(Transport::Tls(TlsConfiguration::Rustls(trust.into())));
        }
        Ok(Client::new(options, 1))
    }
}

pub(super) struct Publisher {
    broker: Broker,
    /// It is dropped after any failure, so no acknowledgement can be taken for a later event's.
    session: Option<(Client, Connection)>,
}

impl Publisher {
    pub fn new(broker: Broker) -> Self {
        Self { broker, session: None }
    }

    pub fn publish(&mut self, payload: &str) -> Result<(), String> {
        // A connection that has been idle may have been closed, which is no failure of the broker's.
        match self.session.take().map(|session| self.publish_on(session, payload)) {
            Some(Ok(())) => Ok(()),
            _ => self.publish_on(self.broker.connect()?, payload),
        }
    }

    fn publish_on(
        &mut self,
        (client, mut connection): (Client, Connection),
        payload: &str,
    ) -> Result<(), String> {
        let queued = client.publish(&self.broker.topic, QoS::AtLeastOnce, false, payload);
        queued.map_err(|error| error.to_string())?;
        // A slow link needs longer for a snapshot.
        let limit = PATIENCE + Duration::from_millis(payload.len() as u64 / 10);
        connection.eventloop.network_options.set_connection_timeout(limit.as_secs());
        let deadline = Instant::now() + limit;
        loop {
            match connection.recv_timeout(deadline.saturating_duration_since(Instant::now())) {
                Ok(Ok(Event::Incoming(Packet::PubAck(_)))) => break,
                Ok(Ok(_)) => {}
                Ok(Err(error)) => return Err(error.to_string()),
                Err(_) => return Err("it does not answer".into()),
            }
        }
        self.session = Some((client, connection));
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_address_has_defaults_and_no_wildcard() {
        let parts =
            |address| Broker::parse(address).map(|it| (it.login, it.host, it.port, it.topic));
        assert_eq!(
            parts("mqtt://[::1]"),
            Some((None, "[::1]".into(), 1883, "yolo-infer/events".into()))
        );
        assert_eq!(
            parts("MQTTS://a:b%40c@h/x/y"),
            Some((Some("a:b@c".into()), "h".into(), 8883, "x/y".into()))
        );
        assert_eq!(parts("mqtt://h:7/").unwrap().2, 7);
        for bad in [
            "h:1883",
            "http://h",
            "mqtt://",
            "mqtt://h:99999",
            "mqtt://h/a/#",
            "mqtt://h/+/b",
            "mqtt://u:p@h/a@b",
        ] {
            assert_eq!(parts(bad), None, "{bad}");
        }
    }
}
