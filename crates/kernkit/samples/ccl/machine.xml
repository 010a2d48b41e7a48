<!-- A made-up machine: two sockets, each with four GPUs in an xGMI ring, and two links across. -->
<system version="2">
  <cpu numaid="0" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="1">
    <pci busid="0000:10:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:11:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="0" sm="104" gcn="gfx90a" arch="38911" rank="0" gdr="1">
          <xgmi target="0000:12:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:22:00.0" count="1" tclass="0x038000"/>
          <xgmi target="0000:42:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
      <pci busid="0000:12:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="1" sm="104" gcn="gfx90a" arch="38911" rank="1" gdr="1">
          <xgmi target="0000:11:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:21:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
    </pci>
    <pci busid="0000:20:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:21:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="2" sm="104" gcn="gfx90a" arch="38911" rank="2" gdr="1">
          <xgmi target="0000:22:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:12:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
      <pci busid="0000:22:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="3" sm="104" gcn="gfx90a" arch="38911" rank="3" gdr="1">
          <xgmi target="0000:21:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:11:00.0" count="1" tclass="0x038000"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
    </pci>
  </cpu>
  <cpu numaid="1" arch="x86_64" vendor="AuthenticAMD" familyid="175" modelid="1">
    <pci busid="0000:30:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:31:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="4" sm="104" gcn="gfx90a" arch="38911" rank="4" gdr="1">
          <xgmi target="0000:32:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:42:00.0" count="1" tclass="0x038000"/>
          <xgmi target="0000:22:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
      <pci busid="0000:32:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="5" sm="104" gcn="gfx90a" arch="38911" rank="5" gdr="1">
          <xgmi target="0000:31:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:41:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
    </pci>
    <pci busid="0000:40:00.0" class="0x060400" link_speed="16.0 GT/s PCIe" link_width="16">
      <pci busid="0000:41:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="6" sm="104" gcn="gfx90a" arch="38911" rank="6" gdr="1">
          <xgmi target="0000:42:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:32:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
      <pci busid="0000:42:00.0" class="0x038000" link_speed="16.0 GT/s PCIe" link_width="16">
        <gpu dev="7" sm="104" gcn="gfx90a" arch="38911" rank="7" gdr="1">
          <xgmi target="0000:41:00.0" count="2" tclass="0x038000"/>
          <xgmi target="0000:31:00.0" count="1" tclass="0x038000"/>
          <xgmi target="0000:11:00.0" count="1" tclass="0x038000"/>
        </gpu>
      </pci>
    </pci>
  </cpu>
</system>
