/* A server and a client on blocking channels, written against rdma-core's own headers. */

#include <arpa/inet.h>
#include <assert.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <stdio.h>

static struct rdma_cm_event *await(struct rdma_cm_id *id, enum rdma_cm_event_type type)
{
    struct rdma_cm_event *event;
    assert(!rdma_get_cm_event(id->channel, &event) && event->event == type);
    return event;
}

static struct rdma_cm_id *report(struct rdma_cm_event *event)
{
    struct rdma_cm_id *id = event->id;
    struct ibv_qp_attr attr = { .qp_state = IBV_QPS_RTR };
    int mask;
    assert(!rdma_init_qp_attr(id, &attr, &mask) && mask & IBV_QP_DEST_QPN);
    printf("%s got %s from queue pair %u\n", id->verbs->device->name,
           (const char *)event->param.conn.private_data, attr.dest_qp_num);
    rdma_ack_cm_event(event);
    return id;
}

static void finish(struct rdma_cm_id *id)
{
    rdma_ack_cm_event(await(id, RDMA_CM_EVENT_TIMEWAIT_EXIT));
    assert(!rdma_destroy_id(id));
}

static void *serve(void *listener)
{
    struct rdma_cm_id *id = report(await(listener, RDMA_CM_EVENT_CONNECT_REQUEST));
    assert(!rdma_accept(id, &(struct rdma_conn_param){ "welcome", 7, .qp_num = 9 }));
    rdma_ack_cm_event(await(id, RDMA_CM_EVENT_ESTABLISHED));
    rdma_ack_cm_event(await(id, RDMA_CM_EVENT_DISCONNECTED));
    assert(!rdma_disconnect(id));
    finish(id);
    return NULL;
}

int main(void)
{
    struct sockaddr_in address = { AF_INET, 0, { inet_addr("192.0.2.1") } };
    struct rdma_cm_id *listener, *id;
    pthread_t server;

    assert(!rdma_create_id(rdma_create_event_channel(), &listener, NULL, RDMA_PS_TCP));
    assert(!rdma_bind_addr(listener, (struct sockaddr *)&address) && !rdma_listen(listener, 1));
    address.sin_port = rdma_get_src_port(listener);
    assert(listener->verbs->device->name[0] == 'm');
    assert(!pthread_create(&server, NULL, serve, listener));

    assert(!rdma_create_id(rdma_create_event_channel(), &id, NULL, RDMA_PS_TCP));
    assert(!rdma_resolve_addr(id, NULL, (struct sockaddr *)&address, 1000));
    rdma_ack_cm_event(await(id, RDMA_CM_EVENT_ADDR_RESOLVED));
    assert(!rdma_resolve_route(id, 1000));
    rdma_ack_cm_event(await(id, RDMA_CM_EVENT_ROUTE_RESOLVED));
    assert(!rdma_connect(id, &(struct rdma_conn_param){ "hello", 5, .qp_num = 7 }));
    report(await(id, RDMA_CM_EVENT_CONNECT_RESPONSE));
    assert(!rdma_establish(id) && !rdma_disconnect(id));
    rdma_ack_cm_event(await(id, RDMA_CM_EVENT_DISCONNECTED));
    finish(id);

    assert(!pthread_join(server, NULL) && !rdma_destroy_id(listener));
    puts("both have disconnected");
}
