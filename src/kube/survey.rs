//! Every Node of a cluster, as a table with metadata: a fraction of the size of the Nodes, with all that reports need.

use super::{
    cluster::{Cluster, nodes},
    cluster_reads::{METADATA, TABLE},
    error::Error,
    wire,
};
use crate::rollout::{cluster::Node, names::NodeName, node::POOL};

/// An admin's word that a Node is not meant to have a daemon.
pub const IGNORE: &str = "host-upgrader/ignore";
const ROWS_A_PAGE: usize = 200;

/// What the kubelet says that the host runs.
#[derive(Default)]
pub struct System {
    pub name: Option<String>,
    pub kernel: Option<String>,
}

impl Cluster {
    /// Calls `each` without holding them all. Of its conditions, a Node has only Ready.
    pub async fn each_node(&self, selector: &str, mut each: impl FnMut(Node, System)) -> Result<(), Error> {
        let request = nodes().accept(TABLE).with("includeObject", "Metadata").with("labelSelector", selector);
        let (mut columns, mut is_whole) = (Vec::new(), true);
        let page = |page: wire::List<wire::Row>| {
            columns = page.column_definitions.filter(|new| !new.is_empty()).unwrap_or(std::mem::take(&mut columns));
            for wire::Row { cells, object } in page.items.into_iter().flatten() {
                let cell = |name| cells.get(columns.iter().position(|column| column.name == name)?)?.as_str();
                let known = |name| cell(name).filter(|text| *text != "<unknown>").map(Into::into);
                match object.zip(cell("Status")) {
                    Some((row, status)) => {
                        each(row.into_node(status), System { name: known("OS-Image"), kernel: known("Kernel-Version") })
                    }
                    None => is_whole = false,
                }
            }
        };
        self.agent.pages(&request.in_pages_of(ROWS_A_PAGE), page).await?;
        if is_whole { Ok(()) } else { Err(Error::Malformed("the Node table has no status".into())) }
    }

    /// Those that belong to no pool, and that are not labelled to be ignored.
    pub async fn unmanaged_nodes(&self) -> Result<Vec<NodeName>, Error> {
        let request = nodes().accept(METADATA).with("labelSelector", format!("!{POOL},{IGNORE}!=true"));
        self.agent.list::<wire::Stub, _>(&request).await
    }

    /// A few Nodes of this pool, whichever come first.
    pub async fn some_pool_nodes(&self) -> Result<Vec<Node>, Error> {
        let request = self.pool_nodes().with("limit", 20);
        let page: wire::List<wire::Node> = self.agent.json(&request).await?;
        Ok(page.items.into_iter().flatten().map(Into::into).collect())
    }
}
